#pragma once

#include "numcheck/diff.hpp"

namespace numcheck {

/// Adds to DiffReport::notes what the user should know besides the verdicts.
void add_notes(DiffReport& report, const DiffOptions& options);

}  // namespace numcheck
