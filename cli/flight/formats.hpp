#pragma once

#include "cli/ci_formats.hpp"
#include "cli/command.hpp"
#include "cli/json_writer.hpp"
#include "cli/table.hpp"
#include "numcheck/flight.hpp"

namespace numcheck::cli {

inline Status status_of(const flight::Report& report) {
  if (!report.job.errors.empty()) return Status::trouble;
  return report.findings.empty() ? Status::ok : Status::findings;
}

/// The call to show the stack of: a culprit's if one made it, or else the others'.
std::optional<flight::Witness> main_witness(const flight::Finding& finding);

std::uint64_t count_entries(const flight::Job& job);

Verdicts verdicts_of(const flight::Report& report);
void write_flight_json(JsonWriter& json, const flight::Report& report, double seconds);
void write_flight_table(Table& table, const flight::Report& report);

}  // namespace numcheck::cli
