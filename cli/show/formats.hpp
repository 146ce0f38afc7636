#pragma once

#include "cli/json_writer.hpp"
#include "cli/table.hpp"
#include "numcheck/show.hpp"

namespace numcheck::cli {

void write_show_json(JsonWriter& json, const ShowReport& report);
void write_show_table(Table& table, const ShowReport& report);

}  // namespace numcheck::cli
