#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "src/base/function_ref.hpp"

namespace numcheck {

/// One number per axis: extents, a position or strides.
using Shape = std::vector<std::uint64_t>;

/// Axes from the slowest-changing to the fastest. C order is 0, 1, 2...
using AxisOrder = std::vector<std::size_t>;

/// NumPy's limit; HDF5's is 32.
inline constexpr std::size_t kMaxRank = 64;

/// A shape that is stored once, however many tensors have it, and lasts as long as the process.
class SharedShape {
 public:
  SharedShape();
  SharedShape(const Shape& shape);

  [[nodiscard]] const Shape& get() const { return *shape_; }
  operator const Shape&() const { return *shape_; }
  [[nodiscard]] std::size_t size() const { return shape_->size(); }
  [[nodiscard]] bool empty() const { return shape_->empty(); }
  std::uint64_t operator[](std::size_t axis) const { return (*shape_)[axis]; }

  bool operator==(const SharedShape&) const = default;

  void save(auto& archive) const { archive(*shape_); }
  void load(auto& archive) {
    Shape shape;
    archive(shape);
    *this = shape;
  }

 private:
  const Shape* shape_;
};

/// A rectangular part of a tensor.
struct Box {
  Shape offset;
  Shape extent;
};

/// These throw Error on overflow, since their operands come from files.
std::uint64_t checked_product(std::uint64_t left, std::uint64_t right);
std::uint64_t checked_sum(std::uint64_t left, std::uint64_t right);
std::uint64_t element_count(const Shape& shape);

AxisOrder c_order(std::size_t rank);
AxisOrder fortran_order(std::size_t rank);
/// The strides of `shape` laid out without gaps in `order`, in multiples of `unit`.
Shape dense_strides(const Shape& shape, const AxisOrder& order, std::uint64_t unit = 1);
Shape c_strides(const Shape& shape, std::uint64_t unit = 1);
std::uint64_t dot(const Shape& position, const Shape& strides);
/// The position of the element that comes `flat`th in C order.
Shape unravel(std::uint64_t flat, const Shape& shape);
/// As in "[2, 768]".
std::string to_string(const Shape& shape);
/// Reads "2x768", "2,768" or "[2, 768]".
std::optional<Shape> parse_shape(std::string_view text);

/// Calls `visit` for each run of `box` that is contiguous in `shape`, both in C order, with the
/// run's flat position in the shape, its position in the box, and its length.
void for_each_run(const Box& box, const Shape& shape,
                  FunctionRef<void(std::uint64_t, std::uint64_t, std::uint64_t)> visit);

/// Copies a box of `size`-byte elements between two strided arrays. Strides are in bytes.
void copy_strided(const std::byte* from, const Shape& from_strides, std::byte* to,
                  const Shape& to_strides, const Shape& extent, std::size_t size);

}  // namespace numcheck
