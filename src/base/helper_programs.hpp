#pragma once

#include <string>
#include <string_view>

namespace numcheck {

/// The path of another of numcheck's programs: beside this one, or where `meson install` put it.
/// They are apart so that numcheck starts without loading their libraries. Throws Error.
std::string find_helper_program(std::string_view name);

bool has_helper_program(std::string_view name);

}  // namespace numcheck
