#pragma once

#include "cli/render/text/table.hpp"
#include "numcheck/scan.hpp"

namespace numcheck::cli {

/// The harm, the culprit's operator and line, why, and the later links, as far as the dump says.
void write_operator_answer(Table& table, const ScanReport& report);

}  // namespace numcheck::cli
