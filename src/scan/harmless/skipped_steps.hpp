#pragma once

// A loss scaler raises its scale until the gradients overflow, and then skips that step.

#include <set>

#include "numcheck/scan.hpp"

namespace numcheck {

/// A gradient or something that is scaled as they are, such as their norm.
bool is_scaled(const Tensor& tensor);

/// Whether no healthy scaler skips so many batches for so few good ones, both counted from its
/// first good step. One step takes `accumulated` batches.
bool are_too_many_skips(std::int64_t skipped, std::int64_t good, std::int64_t accumulated = 1);

struct SkippedSteps {
  std::set<Label> batches;
  /// Since this batch the weights have not changed, so later batches may still show it and those
  /// after it to be skipped. Absent if none can be.
  Label open_from;
  /// The first batch, if it was skipped provided that weights are dumped after the step. Only a
  /// later skip can show that they are.
  Label first_in_doubt;
  /// Whether a batch since `open_from` has a finding that no skipping excuses.
  bool has_other_finding = false;

  [[nodiscard]] bool is_open(Label batch) const { return open_from && batch >= open_from; }
};

/// By the tensors before `end`, which must have been measured and checked.
SkippedSteps find_skipped_steps(const ScanReport& report, std::size_t end);

}  // namespace numcheck
