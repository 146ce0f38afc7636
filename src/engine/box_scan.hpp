#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "numcheck/statistics.hpp"
#include "numcheck/tensor.hpp"
#include "src/base/serialize.hpp"
#include "src/gpu/batcher.hpp"
#include "src/kernels/scan_kernel.hpp"

namespace numcheck {

/// The partial result for some boxes of a tensor. Positions are those of the whole tensor.
struct ScanPartial {
  PartialStatistics stats;
  /// Empty, or one for each index along the batch axis.
  std::vector<SampleStatistics> samples;

  void merge(const ScanPartial& other);
  /// `fits` says whether a cast was asked about.
  [[nodiscard]] Statistics to_statistics(DType type, bool fits) const;
};

void serialize(auto& archive, SampleStatistics& sample) { archive(as_bytes(sample)); }
void serialize(auto& archive, ScanPartial& partial) {
  archive(as_bytes(partial.stats), partial.samples);
}

/// Scans boxes of one tensor as its Reader lends them.
class BoxScan {
 public:
  BoxScan(const Tensor& tensor, AxisOrder order, std::optional<DType> fits,
          std::optional<std::size_t> batch_axis);

  /// With a batcher, `into` may get the result only later.
  void add(const Box& box, const std::byte* values, gpu::Batcher* batcher, ScanPartial& into) const;

 private:
  /// `unordered` is the box's values, unless they lie in C order.
  void merge(const Box& box, PartialStatistics stats, const std::byte* unordered,
             ScanPartial& into) const;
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
