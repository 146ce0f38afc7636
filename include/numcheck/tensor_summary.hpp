#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "numcheck/tensor.hpp"

namespace numcheck {

/// Where in a tensor its large and its bad values lie. Bad means NaN or Inf.
struct TensorSummary {
  struct Cell {
    std::uint64_t bad = 0;
    double abs_max = 0;
  };
  /// The indices along one axis at which there are bad values.
  struct Axis {
    /// Empty if the axis is too long to keep track.
    std::vector<bool> is_bad;

    [[nodiscard]] std::vector<std::int64_t> bad_indices() const;
  };

  Shape shape;
  /// For each power of two, how many finite magnitudes lie from it up to the next.
  std::map<int, std::uint64_t> histogram;
  /// The tensor as a matrix, with its last axis across and all the others down.
  std::uint64_t rows_per_cell = 1, columns_per_cell = 1;
  std::size_t width = 0;
  std::vector<Cell> cells;  ///< Row by row.
  std::vector<Axis> axes;
  std::uint64_t bad = 0;

  /// As in "along axis 1 only index 7 of 128; along axis 2 everywhere". Empty if nothing is bad.
  [[nodiscard]] std::string locate_bad_values() const;
};

struct MapSize {
  std::size_t height = 0, width = 0;
};

/// Reads all of its values. Throws Error.
TensorSummary summarize(const Tensor& tensor, MapSize most, int threads);

/// The values of `box` in C order, a complex one as two. Throws Error.
std::vector<Number> read_values(const Tensor& tensor, const Box& box);

}  // namespace numcheck
