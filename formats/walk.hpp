#pragma once

#include <string>
#include <vector>

#include "formats/dump.hpp"

namespace numcheck {

/// Fills in the root and the files under `paths`, sorted by relative path. No file is opened.
void walk(const std::vector<std::string>& paths, Dump& dump);

}  // namespace numcheck
