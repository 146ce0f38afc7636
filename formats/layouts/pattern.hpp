#pragma once

#include "formats/dump/dump.hpp"
#include "numcheck/open_run.hpp"

namespace numcheck {

/// Names the tensors and raw files that match OpenOptions::pattern. Throws Error if the pattern is
/// malformed or matches nothing.
void apply_pattern(Dump& dump, const OpenOptions& options);

}  // namespace numcheck
