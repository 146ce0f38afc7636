#include "src/engine/summary_builder.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <mutex>

namespace numcheck {
namespace {

constexpr std::uint64_t kLongestTrackedAxis = 1 << 24;

std::uint64_t parts_of(std::uint64_t count, std::uint64_t size) {
  return (count + size - 1) / size;
}

}  // namespace

/// Keeps its own tallies, so that threads meet only once for each box.
class SummaryBuilder::BoxSummary {
 public:
  BoxSummary(const SummaryBuilder& owner, const Box& box, const AxisOrder& order, Fill fill)
      : whole_(owner.summary_),
        components_(owner.components_),
        box_(box),
        order_(order),
        fill_(fill),
        cells_(whole_.cells.size()),
        at_(box.offset) {
    for (const std::uint64_t extent : box.extent) is_bad_.emplace_back(extent);
    // The last axis has no part in the row's number.
    row_strides_ = c_strides({whole_.shape.begin(), whole_.shape.end() - 1});
    row_strides_.push_back(0);
  }

  void scan() {
    const std::size_t fastest = order_.back();
    for (std::uint64_t done = 0, count = element_count(box_.extent); done < count;) {
      const std::uint64_t length = run_in_one_cell(fastest);
      scan_run(done, length, fastest);
      done += length;
      at_[fastest] += length;
      for (std::size_t i = order_.size(); i-- > 1 && at_[order_[i]] == end_of(order_[i]);) {
        at_[order_[i]] = box_.offset[order_[i]];
        ++at_[order_[i - 1]];
      }
    }
  }

  void merge_into(TensorSummary& summary) const {
    for (std::size_t i = 0; i < cells_.size(); ++i) {
      summary.bad += cells_[i].bad;
      summary.cells[i].bad += cells_[i].bad;
      summary.cells[i].abs_max = std::max(summary.cells[i].abs_max, cells_[i].abs_max);
    }
    for (std::size_t i = 0; i < exponents_.size(); ++i) {
      if (exponents_[i] > 0)
        summary.histogram[static_cast<int>(i) + kLeastExponent] += exponents_[i];
    }
    for (std::size_t axis = 0; axis < is_bad_.size(); ++axis) {
      std::vector<bool>& all = summary.axes[axis].is_bad;
      for (std::size_t i = 0; i < is_bad_[axis].size() && !all.empty(); ++i) {
        if (is_bad_[axis][i]) all[box_.offset[axis] + i] = true;
      }
    }
  }

 private:
  static constexpr int kLeastExponent = -1074;
  static constexpr std::size_t kLongestRun = 1024;

  [[nodiscard]] std::uint64_t end_of(std::size_t axis) const {
    return box_.offset[axis] + box_.extent[axis];
  }

  [[nodiscard]] std::uint64_t run_in_one_cell(std::size_t axis) const {
    const std::uint64_t in_cell =
        axis + 1 == at_.size()
            ? whole_.columns_per_cell - at_.back() % whole_.columns_per_cell
            : parts_of(whole_.rows_per_cell - dot(at_, row_strides_) % whole_.rows_per_cell,
                       row_strides_[axis]);
    return std::min({in_cell, end_of(axis) - at_[axis], std::uint64_t{kLongestRun}});
  }

  void scan_run(std::uint64_t first, std::uint64_t length, std::size_t along) {
    fill_(first * components_, length * components_, values_.data());
    TensorSummary::Cell& cell =
        cells_[dot(at_, row_strides_) / whole_.rows_per_cell * whole_.width +
               at_.back() / whole_.columns_per_cell];
    const std::uint64_t bad_before = cell.bad;
    for (std::size_t i = 0; i < length * components_; ++i) {
      const double size = std::abs(values_[i]);
      if (!std::isfinite(size)) {
        ++cell.bad;
        is_bad_[along][at_[along] - box_.offset[along] + i / components_] = true;
      } else if (size > 0) {
        cell.abs_max = std::max(cell.abs_max, size);
        const auto field = static_cast<int>(std::bit_cast<std::uint64_t>(size) >> 52);
        ++exponents_[(field > 0 ? field - 1023 : std::ilogb(size)) - kLeastExponent];
      }
    }
    for (std::size_t axis = 0; axis < at_.size() && cell.bad > bad_before; ++axis) {
      if (axis != along) is_bad_[axis][at_[axis] - box_.offset[axis]] = true;
    }
  }

  const TensorSummary& whole_;
  std::size_t components_;
  const Box& box_;
  const AxisOrder& order_;
  Fill fill_;
  std::vector<TensorSummary::Cell> cells_;
  std::vector<std::vector<bool>> is_bad_;
  std::array<std::uint64_t, 1024 - kLeastExponent> exponents_ = {};
  std::array<double, 2 * kLongestRun> values_ = {};
  Shape at_, row_strides_;
};

SummaryBuilder::SummaryBuilder(const Shape& shape, std::size_t components, MapSize most)
    : summary_{shape.empty() ? Shape{1} : shape}, components_(components) {
  TensorSummary& summary = summary_;
  if (element_count(shape) == 0) return;
  const std::uint64_t columns = summary.shape.back();
  const std::uint64_t rows = element_count(shape) / columns;
  summary.rows_per_cell = parts_of(rows, most.height);
  summary.columns_per_cell = parts_of(columns, most.width);
  summary.width = parts_of(columns, summary.columns_per_cell);
  summary.cells.resize(summary.width * parts_of(rows, summary.rows_per_cell));
  for (const std::uint64_t extent : summary.shape) {
    summary.axes.push_back({std::vector<bool>(extent <= kLongestTrackedAxis ? extent : 0)});
  }
}

void SummaryBuilder::add(const Box& box, const AxisOrder& order, Fill fill) {
  if (order.empty()) return add({{0}, {1}}, {0}, fill);
  BoxSummary builder(*this, box, order, fill);
  builder.scan();
  const std::lock_guard lock(mutex_);
  builder.merge_into(summary_);
}

}  // namespace numcheck
