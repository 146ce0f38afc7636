#pragma once

#include "numcheck/scan.hpp"

namespace numcheck {

/// Lists the ranks with their bad batches, and what the dump lacks. All are left as clean.
void summarize_ranks(ScanReport& report);

}  // namespace numcheck
