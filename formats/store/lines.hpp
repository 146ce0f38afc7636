#pragma once

#include <string>
#include <string_view>

#include "src/base/function_ref.hpp"

namespace numcheck {

/// Calls `use` with each line of a text file and its number from 1. A byte order mark and line
/// endings of any kind are dropped. Throws Error on UTF-16, and on a line of over 16 MiB.
void for_each_line(const std::string& path, FunctionRef<void(std::string_view, std::size_t)> use);

}  // namespace numcheck
