#pragma once

#include <mutex>

#include "numcheck/tensor_summary.hpp"
#include "src/engine/compare.hpp"

namespace numcheck {

/// Builds a summary from boxes that may come in any order and from any thread.
class SummaryBuilder {
 public:
  /// Gives `count` of a box's stored values, from the `first`.
  using Fill = FunctionRef<void(std::uint64_t first, std::size_t count, double* into)>;

  SummaryBuilder(const Shape& shape, std::size_t components, MapSize most);

  void add(const Box& box, const AxisOrder& order, Fill fill);
  TensorSummary take() { return std::move(summary_); }

 private:
  class BoxSummary;

  TensorSummary summary_;
  std::size_t components_;
  std::mutex mutex_;
};

/// Of NEW less REF, in which a disagreement about NaN or Inf is bad. Throws Error.
TensorSummary summarize_difference(const CompareJob& job, MapSize most);

}  // namespace numcheck
