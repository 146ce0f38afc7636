#pragma once

#include <string>

#include "cli/ci_formats.hpp"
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

/// The fields of one of its tensors.
void write_scanned_tensor(JsonWriter& json, const ScanReport& report, std::size_t tensor);
void write_scan_page(JsonWriter& json, const ScanReport& report, int threads);
Verdicts verdicts_of(const ScanReport& report);

}  // namespace numcheck::cli
