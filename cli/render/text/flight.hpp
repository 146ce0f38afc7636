#pragma once

#include "cli/render/status.hpp"
#include "cli/render/text/table.hpp"

namespace numcheck::cli {

void write_flight_table(Table& table, const flight::Report& report);

/// The call to show the stack of: a culprit's if one made it, or else the others'.
std::optional<flight::Witness> main_witness(const flight::Finding& finding);
std::uint64_t count_entries(const flight::Job& job);

}  // namespace numcheck::cli
