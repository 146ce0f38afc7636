#pragma once

#include <chrono>
#include <functional>
#include <optional>

#include "numcheck/scan.hpp"

namespace numcheck {

struct FollowOptions {
  /// Ends once no file has changed for this long.
  std::optional<std::chrono::duration<double>> idle_limit;
  std::function<Run()> open;
  std::function<bool()> is_told_to_stop;
  /// Called once, with the first report that has findings.
  std::function<void(const ScanReport&)> on_findings;
};

/// Scans a dump again and again as it grows, reading only what is new, and reports on its last
/// state. What cannot be read is taken to be half-written until then.
ScanReport follow(const FollowOptions& following, const ScanOptions& options,
                  const Compute& compute);

}  // namespace numcheck
