#pragma once

#include "cli/render/text/table.hpp"
#include "numcheck/show.hpp"

namespace numcheck::cli {

void write_show_table(Table& table, const ShowReport& report);

}  // namespace numcheck::cli
