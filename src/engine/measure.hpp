#pragma once

#include <optional>
#include <vector>

#include "numcheck/compute.hpp"
#include "numcheck/tensor.hpp"
#include "src/engine/outcome.hpp"

namespace numcheck {

/// Longer axes are not batches, and their statistics would outgrow the memory bound.
inline constexpr std::uint64_t kMaxSamples = 65536;

struct MeasureOptions {
  std::optional<DType> fits;
  std::optional<int> batch_axis;
};

/// Called once for each tensor, from any thread. May return the last tensor that is still wanted.
using OnMeasured = FunctionRef<std::optional<std::size_t>(std::size_t, Outcome<Statistics>&&)>;

/// Gets each tensor's statistics, from its values or its record. Returns how many were wanted.
std::size_t measure(const std::vector<Tensor>& tensors, const MeasureOptions& options,
                    const Compute& compute, OnMeasured on_measured);

/// Scans a small tensor now, and leaves the result with its source for measure().
void measure_early(DType dtype, const Shape& shape, std::optional<DType> fits,
                   std::shared_ptr<const Source>& source);

/// The axis that `batch_axis` means for this tensor. Parameters have no samples.
std::optional<std::size_t> sample_axis(const Tensor& tensor, std::optional<int> batch_axis);

}  // namespace numcheck
