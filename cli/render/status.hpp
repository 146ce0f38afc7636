#pragma once

#include <cstdint>

#include "numcheck/diff.hpp"
#include "numcheck/flight.hpp"
#include "numcheck/scan.hpp"

namespace numcheck::cli {

/// The exit status. An error outranks findings, since what was not read may hold an earlier one.
enum class Status : std::uint8_t { ok = 0, findings = 1, trouble = 2 };

inline Status status_of(const std::vector<Diagnostic>& errors, bool has_findings) {
  if (!errors.empty()) return Status::trouble;
  return has_findings ? Status::findings : Status::ok;
}

inline Status status_of(const Run& run) { return status_of(run.errors, false); }

inline Status status_of(const ScanReport& report) {
  return status_of(report.run.errors, report.has_findings());
}

inline Status status_of(const DiffReport& report) {
  return status_of(report.errors, report.has_findings());
}

inline Status status_of(const flight::Report& report) {
  return status_of(report.job.errors, !report.findings.empty());
}

}  // namespace numcheck::cli
