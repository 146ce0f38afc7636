#pragma once

#include <string>
#include <vector>

#include "formats/dump/dump.hpp"

namespace numcheck {

/// Fills in Run::checkpoints and Run::parameters, and marks the tensors that are saved state. The
/// tensors must have their names. `paths` are those that the user gave.
void find_checkpoints(Dump& dump, const std::vector<std::string>& paths);

}  // namespace numcheck
