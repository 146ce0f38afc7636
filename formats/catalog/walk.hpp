#pragma once

#include <string>
#include <vector>

#include "formats/dump/dump.hpp"

namespace numcheck {

/// Whether a path that cannot be opened is an error, by its name, rather than skipped.
using MayHoldTensors = bool (*)(std::string_view path);

/// Fills in the root and the files under `paths`, sorted by relative path. The chunks of
/// stores are left out.
void walk(const std::vector<std::string>& paths, Dump& dump, MayHoldTensors may_hold_tensors);

}  // namespace numcheck
