#pragma once

#include "cli/ci_formats.hpp"
#include "cli/command.hpp"
#include "cli/json_writer.hpp"
#include "cli/table.hpp"
#include "numcheck/diff.hpp"

namespace numcheck::cli {

inline Status status_of(const DiffReport& report) {
  if (!report.errors.empty()) return Status::trouble;
  return report.divergence || (report.has_unpaired() && !report.ignore_missing) ? Status::findings
                                                                                : Status::ok;
}

/// As in "4 shards along axis 1 (inferred)".
std::string describe(const Assembled& assembled);

/// Why a pair diverged.
std::string state_reason(const Pair& pair);

Verdicts verdicts_of(const DiffReport& report);
void write_diff_page(JsonWriter& json, const DiffReport& report);
void write_diff_json(JsonWriter& json, const DiffReport& report, double seconds);
void write_diff_table(Table& table, const DiffReport& report);
/// The last lines of the table: the first divergence or the match, and the totals.
void write_diff_answer(Table& table, const DiffReport& report);

}  // namespace numcheck::cli
