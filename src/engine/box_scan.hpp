#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "numcheck/figures.hpp"
#include "numcheck/tensor.hpp"
#include "src/kernels/scan_kernel.hpp"

namespace numcheck {

/// The partial result for some boxes of a tensor. Positions are those of the whole tensor.
struct ScanPartial {
  Stats stats;
  /// Empty, or one for each index along the batch axis.
  std::vector<SampleFigures> samples;

  void merge(const ScanPartial& other);
  /// `fits` says whether a cast was asked about.
  [[nodiscard]] Figures to_figures(DType type, bool fits) const;
};

/// Scans boxes of one tensor as its Reader lends them.
class BoxScan {
 public:
  BoxScan(const Tensor& tensor, AxisOrder order, std::optional<DType> fits,
          std::optional<std::size_t> batch_axis);

  void add(const Box& box, const std::byte* values, ScanPartial& into) const;

 private:
  [[nodiscard]] std::uint64_t first_in_c_order(const Box& box, const std::byte* values,
                                               Flaw flaw) const;
  void add_samples(const Box& box, const std::byte* values, ScanPartial& into) const;

  const Shape& shape_;
  AxisOrder order_;
  DType component_;
  std::size_t components_;
  CastLimits limits_;
  std::optional<std::size_t> batch_axis_;
};

}  // namespace numcheck
