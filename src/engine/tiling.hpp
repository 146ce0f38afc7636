#pragma once

#include <cstdint>

#include "numcheck/shape.hpp"
#include "numcheck/source.hpp"

namespace numcheck {

/// A tensor cut into equal boxes, numbered in storage order. The cuts depend on nothing but the
/// tensor, so results do not depend on the number of threads.
class Tiling {
 public:
  Tiling(Shape shape, AxisOrder order, Shape tile);

  [[nodiscard]] std::uint64_t size() const { return element_count(grid_); }
  [[nodiscard]] Box operator[](std::uint64_t index) const;

 private:
  Shape shape_;
  AxisOrder order_;
  Shape tile_;
  Shape grid_;
};

/// Grows `tile` by whole multiples towards `budget` elements, along the fastest axes first, so
/// that it stays as contiguous as it can.
Shape grow_tile(Shape tile, const Shape& shape, const AxisOrder& order, std::uint64_t budget);

/// The smallest tile that `storage` reads without waste.
Shape least_tile(const Shape& shape, const Storage& storage);

}  // namespace numcheck
