#pragma once

#include <string>

#include "cli/command.hpp"
#include "cli/json_writer.hpp"
#include "cli/table.hpp"
#include "numcheck/scan.hpp"

namespace numcheck::cli {

inline Status status_of(const ScanReport& report) {
  if (!report.run.errors.empty()) return Status::trouble;
  return report.has_findings() ? Status::findings : Status::ok;
}

void write_scan_json(JsonWriter& json, const ScanReport& report, double seconds);
void write_scan_table(Table& table, const ScanReport& report);

}  // namespace numcheck::cli
