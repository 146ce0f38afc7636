#pragma once

#include "numcheck/scan.hpp"

namespace numcheck {

/// Adds to Run::notes what the user should know besides the findings.
void add_notes(ScanReport& report, const ScanOptions& options);

}  // namespace numcheck
