#pragma once

#include <optional>
#include <vector>

#include "numcheck/scan.hpp"

namespace numcheck {

/// The frames of the traced batches, and those that lead up to the culprit.
std::vector<Frame> frames_to_show(const ScanReport& report, const ScanOptions& options);

std::vector<BatchRange> summarize_batches(const ScanReport& report);

/// Absent unless the run has a finite, nonzero gradient.
std::optional<LossScale> suggest_loss_scale(const ScanReport& report, DType fits);

}  // namespace numcheck
