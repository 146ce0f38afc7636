#pragma once

#include "cli/render/text/table.hpp"
#include "numcheck/scan.hpp"

namespace numcheck::cli {

/// What the frames show of how the culprit came about, and where to look next.
void write_advice(Table& table, const ScanReport& report);

}  // namespace numcheck::cli
