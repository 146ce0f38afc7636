#include "src/scan/summaries.hpp"

#include <algorithm>
#include <cmath>

#include "src/classify/kinds.hpp"
#include "src/classify/saved_state.hpp"

namespace numcheck {

std::vector<Frame> frames_to_show(const ScanReport& report, const ScanOptions& options) {
  if (!report.culprit && options.trace_batches.empty()) return {};
  const std::vector<Tensor>& tensors = report.run.tensors;
  const Groups frames = frames_of(tensors);
  std::vector<bool> shown(frames.size());
  for (std::size_t number = 0; number < frames.size(); ++number) {
    shown[number] = options.trace_batches.contains(tensors[frames[number].front()].batch);
  }
  if (report.culprit) {
    const std::size_t culprit = report.culprit->tensor;
    const std::size_t last = frames.number_of(culprit);
    shown[last] = true;
    // In a checkpoint, what is listed before it does not lead up to it.
    std::size_t room = tensors[culprit].in_checkpoint ? 0 : options.max_frames - 1;
    for (std::size_t number = last; number-- > 0 && room > 0;) {
      const std::size_t end = frames[number].back();
      if (end > culprit || tensors[end].rank != tensors[culprit].rank) continue;
      shown[number] = true;
      --room;
    }
  }
  std::vector<Frame> result;
  for (std::size_t number = 0; number < shown.size(); ++number) {
    if (shown[number]) result.emplace_back(frames[number].begin(), frames[number].end());
  }
  return result;
}

std::vector<BatchRange> summarize_batches(const ScanReport& report) {
  const std::vector<Tensor>& tensors = report.run.tensors;

  // Token ids would hide the activations' growth, so integers count only where there is no other.
  const bool any_floats = std::ranges::any_of(tensors, holds_floats);
  std::vector<BatchRange> batches;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (batches.empty() || batches.back().batch != tensors[i].batch) {
      batches.push_back({.batch = tensors[i].batch, .integral = !any_floats});
    }
    if (report.checks[i].mask || (any_floats && !holds_floats(tensors[i]))) continue;
    const Statistics statistics = report.checked(i).statistics;
    if (is_bookkeeping(tensors[i], statistics)) continue;
    BatchRange& batch = batches.back();
    batch.min = std::fmin(batch.min, statistics.min);
    batch.max = std::fmax(batch.max, statistics.max);
    batch.abs_max = std::fmax(batch.abs_max, statistics.abs_max);
    batch.nan += statistics.at_least(Flaw::nan);
    batch.inf += statistics.inf();
  }
  return batches;
}

std::optional<LossScale> suggest_loss_scale(const ScanReport& report, DType fits) {
  LossScale scale;
  Number largest = 0;
  Number smallest = INFINITY;
  for (std::size_t i = 0; i < report.checks.size(); ++i) {
    if (!is_gradient(report.run.tensors[i].role)) continue;
    const Statistics statistics = report.checked(i).statistics;
    if (statistics.abs_max > largest) {
      largest = statistics.abs_max;
      scale.largest_gradient = i;
    }
    smallest = std::fmin(smallest, statistics.abs_min_nonzero);
  }
  if (largest == 0) return std::nullopt;
  const Number limit = max_finite(fits);
  scale.exponent = std::ilogb(limit) - std::ilogb(largest);
  if (std::ldexp(largest, scale.exponent) > limit) --scale.exponent;
  scale.keeps_smallest =
      std::isfinite(smallest) && std::ldexp(smallest, scale.exponent) > underflow_threshold(fits);
  return scale;
}

}  // namespace numcheck
