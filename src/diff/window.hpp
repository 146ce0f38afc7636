#pragma once

#include <Eigen/Core>

#include "src/classify/masks.hpp"
#include "src/engine/views.hpp"

namespace numcheck {

/// A part of a tensor in hand, in C order.
using Array = Eigen::ArrayXd;
using Rows = Eigen::Array<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

inline constexpr std::uint64_t kWindowValues = 1 << 20;

/// As much of `shape` around `position` as fits `most` values. The last two axes are cut last, and
/// then alike and from their start.
Box window_around(const Shape& shape, const Shape& position, std::uint64_t most = kWindowValues);

Array load(const View& view, const Box& box);

/// `values` with their axes in another order, as by NumPy's transpose.
Array permuted(const Array& values, const Shape& shape, const AxisOrder& axes);

/// One row for each index along `axis`.
Rows rows_along(const Array& values, const Shape& shape, std::size_t axis);

/// The cells that are finite on both sides, and not masked on both.
inline auto ordinary_cells(const Array& ref, const Array& other) {
  return ref.isFinite() && other.isFinite() && (ref > kHighestMask || other > kHighestMask);
}

/// The larger of the relative L2 and L1 errors, over the ordinary cells.
double relative_error(const Array& ref, const Array& other);

}  // namespace numcheck
