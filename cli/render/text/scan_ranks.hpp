#pragma once

#include "cli/render/text/table.hpp"
#include "numcheck/scan.hpp"

namespace numcheck::cli {

/// Ranks by batches, with one row for all the ranks that fared alike.
void write_rank_grid(Table& table, const ScanReport& report);

/// Who made the bad value and who received it, and what is missing.
void write_rank_answer(Table& table, const ScanReport& report);

void write_replica_answer(Table& table, const ScanReport& report);

}  // namespace numcheck::cli
