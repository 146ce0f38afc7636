#pragma once

#include "cli/render/text/table.hpp"

namespace numcheck::cli {

void write_ls_table(Table& table, const Run& run);

}  // namespace numcheck::cli
