#pragma once

#include "numcheck/scan.hpp"

namespace numcheck {

/// Demotes the checkpoints by what was read of them, and marks the last good one of each series.
void judge_checkpoints(ScanReport& report);

}  // namespace numcheck
