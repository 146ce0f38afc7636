#pragma once

#include "src/scan/harmless/unused_values.hpp"

namespace numcheck {

/// As `scan`, for one of many looks at a growing dump. What `before` holds is not read a second
/// time, and what is excused now is added to it. It may be null.
ScanReport rescan(Run run, const ScanOptions& options, const Compute& compute,
                  ExcusedBefore* before);

}  // namespace numcheck
