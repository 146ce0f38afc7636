#include "src/engine/box_scan.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "src/engine/tiling.hpp"
#include "src/gpu/offload.hpp"

namespace numcheck {
namespace {

void merge_into(SampleStatistics& sample, const SampleStatistics& other) {
  // fmin and fmax pass over kUnknown.
  sample.min = std::fmin(sample.min, other.min);
  sample.max = std::fmax(sample.max, other.max);
  sample.nan += other.nan;
  sample.pos_inf += other.pos_inf;
  sample.neg_inf += other.neg_inf;
}

void add_run(DType type, const std::byte* values, std::uint64_t count, SampleStatistics& sample) {
  constexpr std::uint64_t kWorthAKernel = 32;
  if (count >= kWorthAKernel) {
    const PartialStatistics stats = scan_values(type, values, count);
    const bool any = stats.moments.count > 0;
    merge_into(sample, {any ? stats.min : kUnknown, any ? stats.max : kUnknown, stats.nan,
                        stats.pos_inf, stats.neg_inf});
    return;
  }
  for (std::uint64_t i = 0; i < count; ++i) {
    const Number value = load_value(type, values, i);
    if (std::isnan(value)) {
      ++sample.nan;
    } else if (std::isinf(value)) {
      ++(value > 0 ? sample.pos_inf : sample.neg_inf);
    } else {
      if (!(sample.min <= value)) sample.min = value;
      if (!(sample.max >= value)) sample.max = value;
    }
  }
}

}  // namespace

void ScanPartial::merge(const ScanPartial& other) {
  stats.merge(other.stats);
  samples.resize(std::max(samples.size(), other.samples.size()));
  for (std::size_t i = 0; i < other.samples.size(); ++i) merge_into(samples[i], other.samples[i]);
}

Statistics ScanPartial::to_statistics(DType type, bool fits) const {
  Statistics statistics{.count = stats.count,
                        .nan = stats.nan,
                        .pos_inf = stats.pos_inf,
                        .neg_inf = stats.neg_inf,
                        .zero = stats.zero,
                        .subnormal = stats.subnormal,
                        .first = stats.first,
                        .samples = samples};
  if (is_fp8(type)) statistics.saturated = stats.saturated;
  if (fits) {
    statistics.overflow = stats.overflow;
    statistics.underflow = stats.underflow;
  }
  const Moments<Number>& moments = stats.moments;
  if (moments.count == 0) return statistics;
  const auto finite = static_cast<Number>(moments.count);
  statistics.min = stats.min;
  statistics.max = stats.max;
  statistics.abs_max = std::max(std::abs(stats.min), std::abs(stats.max));
  statistics.abs_min = stats.zero > 0 ? 0 : stats.abs_min_nonzero;
  if (stats.zero < moments.count) statistics.abs_min_nonzero = stats.abs_min_nonzero;
  statistics.mean = std::clamp(moments.origin + moments.offset, stats.min, stats.max);
  statistics.std = std::sqrt(moments.m2 / finite);
  statistics.l2 = std::sqrt(moments.m2 + finite * statistics.mean * statistics.mean);
  return statistics;
}

BoxScan::BoxScan(const Tensor& tensor, AxisOrder order, std::optional<DType> fits,
                 std::optional<std::size_t> batch_axis)
    : shape_(tensor.shape),
      order_(std::move(order)),
      component_(component_of(*tensor.dtype)),
      components_(components_in(*tensor.dtype)),
      limits_(cast_limits(component_, fits)),
      batch_axis_(batch_axis) {}

void BoxScan::add(const Box& box, const std::byte* values, gpu::Batcher* batcher,
                  ScanPartial& into) const {
  if (batch_axis_) add_samples(box, values, into);
  const std::uint64_t count = element_count(box.extent) * components_;
  const bool in_c_order = std::ranges::is_sorted(order_);
  // In any other order, finding the first flaw takes another look at the values.
  if (batcher != nullptr && is_float(component_) && in_c_order) {
    return gpu::scan_later(*batcher, {component_, values}, count, limits_,
                           [scan = *this, box, &into](const PartialStatistics& stats) {
                             scan.merge(box, stats, nullptr, into);
                           });
  }
  merge(box, scan_values(component_, values, count, limits_), in_c_order ? nullptr : values, into);
}

void BoxScan::merge(const Box& box, PartialStatistics stats, const std::byte* unordered,
                    ScanPartial& into) const {
  for (const Flaw flaw : FirstPositions::kLocated) {
    std::uint64_t& first = stats.first[flaw];
    if (first == kNowhere) continue;
    first = unordered == nullptr ? position_of(box, first / components_, order_, shape_)
                                 : first_in_c_order(box, unordered, flaw);
  }
  into.stats.merge(stats);
}

/// In another storage order the first stored is not the first, except within a stored row.
std::uint64_t BoxScan::first_in_c_order(const Box& box, const std::byte* values, Flaw flaw) const {
  const Shape strides = c_strides(shape_);
  const std::size_t fastest = order_.back();
  const std::uint64_t row = box.extent[fastest] * components_;
  const std::uint64_t rows = element_count(box.extent) / box.extent[fastest];
  Shape at(order_.size());
  std::uint64_t start = dot(box.offset, strides);
  std::uint64_t best = kNowhere;
  for (std::uint64_t r = 0; r < rows; ++r, values += row * size_of(component_)) {
    if (start < best) {
      const std::uint64_t useful =
          std::min(box.extent[fastest] - 1, (best - start) / strides[fastest]) + 1;
      const std::uint64_t found =
          find_flaw(component_, values, useful * components_, flaw, limits_);
      if (found != kNowhere) best = std::min(best, start + found / components_ * strides[fastest]);
    }
    for (std::size_t i = order_.size() - 1; i-- > 0;) {
      const std::size_t axis = order_[i];
      start += strides[axis];
      if (++at[axis] < box.extent[axis]) break;
      start -= at[axis] * strides[axis];
      at[axis] = 0;
    }
  }
  return best;
}

void BoxScan::add_samples(const Box& box, const std::byte* values, ScanPartial& into) const {
  const std::size_t axis = *batch_axis_;
  into.samples.resize(shape_[axis]);
  const std::uint64_t run = dense_strides(box.extent, order_, components_)[axis];
  const std::uint64_t runs = element_count(box.extent) * components_ / run;
  for (std::uint64_t i = 0; i < runs; ++i) {
    add_run(component_, values + i * run * size_of(component_), run,
            into.samples[box.offset[axis] + i % box.extent[axis]]);
  }
}

}  // namespace numcheck
