#pragma once

#include "cli/render/text/table.hpp"
#include "numcheck/scan.hpp"

namespace numcheck::cli {

void write_scan_table(Table& table, const ScanReport& report);

}  // namespace numcheck::cli
