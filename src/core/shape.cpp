#include "numcheck/shape.hpp"

#include <algorithm>
#include <cstring>
#include <functional>
#include <mutex>
#include <numeric>
#include <set>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "numcheck/error.hpp"
#include "src/base/text.hpp"

namespace numcheck {
namespace {

[[noreturn]] void throw_too_large() {
  throw Error("its declared size does not fit in 64 bits; the file is corrupt, so dump it again");
}

struct Axis {
  std::uint64_t extent, from, to;
};

/// Two axes at once, in squares that fit the first-level cache, so that a transposing copy uses
/// each cache line that it touches.
template <std::size_t Size>
void copy_plane(const std::byte* from, std::byte* to, Axis rows, Axis columns, std::size_t size) {
  constexpr std::uint64_t kSide = 32;
  for (std::uint64_t row0 = 0; row0 < rows.extent; row0 += kSide) {
    for (std::uint64_t column0 = 0; column0 < columns.extent; column0 += kSide) {
      const std::uint64_t end = std::min(column0 + kSide, columns.extent);
      for (std::uint64_t row = row0; row < std::min(row0 + kSide, rows.extent); ++row) {
        for (std::uint64_t column = column0; column < end; ++column) {
          std::memcpy(to + row * rows.to + column * columns.to,
                      from + row * rows.from + column * columns.from, Size != 0 ? Size : size);
        }
      }
    }
  }
}

void copy_axes(const std::byte* from, std::byte* to, const std::vector<Axis>& axes,
               std::size_t depth, std::size_t size) {
  const Axis axis = axes[depth];
  if (depth + 2 < axes.size()) {
    for (std::uint64_t i = 0; i < axis.extent; ++i) {
      copy_axes(from + i * axis.from, to + i * axis.to, axes, depth + 1, size);
    }
    return;
  }
  switch (size) {
    case 1: copy_plane<1>(from, to, axis, axes.back(), size); break;
    case 2: copy_plane<2>(from, to, axis, axes.back(), size); break;
    case 4: copy_plane<4>(from, to, axis, axes.back(), size); break;
    case 8: copy_plane<8>(from, to, axis, axes.back(), size); break;
    default: copy_plane<0>(from, to, axis, axes.back(), size);
  }
}

}  // namespace

SharedShape::SharedShape() {
  static const Shape kScalar;
  shape_ = &kScalar;
}

SharedShape::SharedShape(const Shape& shape) : SharedShape() {
  // Neighbours often have one shape, which then costs no lock.
  thread_local const Shape* latest = nullptr;
  static std::mutex mutex;
  static auto& all = *new std::set<Shape>;
  if (shape.empty()) return;
  if (latest == nullptr || *latest != shape) {
    const std::lock_guard lock(mutex);
    latest = &*all.insert(shape).first;
  }
  shape_ = latest;
}

std::uint64_t checked_product(std::uint64_t left, std::uint64_t right) {
  std::uint64_t product = 0;
  if (__builtin_mul_overflow(left, right, &product)) throw_too_large();
  return product;
}

std::uint64_t checked_sum(std::uint64_t left, std::uint64_t right) {
  std::uint64_t sum = 0;
  if (__builtin_add_overflow(left, right, &sum)) throw_too_large();
  return sum;
}

std::uint64_t element_count(const Shape& shape) {
  if (std::ranges::find(shape, 0U) != shape.end()) return 0;
  return std::accumulate(shape.begin(), shape.end(), std::uint64_t{1}, checked_product);
}

AxisOrder c_order(std::size_t rank) {
  AxisOrder order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

AxisOrder fortran_order(std::size_t rank) {
  AxisOrder order(rank);
  std::iota(order.rbegin(), order.rend(), 0);
  return order;
}

Shape dense_strides(const Shape& shape, const AxisOrder& order, std::uint64_t unit) {
  Shape strides(shape.size());
  for (std::size_t i = order.size(); i-- > 0;) {
    strides[order[i]] = unit;
    unit *= shape[order[i]];
  }
  return strides;
}

Shape c_strides(const Shape& shape, std::uint64_t unit) {
  return dense_strides(shape, c_order(shape.size()), unit);
}

std::uint64_t dot(const Shape& position, const Shape& strides) {
  return std::inner_product(position.begin(), position.end(), strides.begin(), std::uint64_t{0});
}

Shape unravel(std::uint64_t flat, const Shape& shape) {
  Shape position(shape.size());
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    position[axis] = flat % shape[axis];
    flat /= shape[axis];
  }
  return position;
}

std::string to_string(const Shape& shape) { return fmt::format("[{}]", fmt::join(shape, ", ")); }

std::optional<Shape> parse_shape(std::string_view text) {
  Shape shape;
  if ((text.starts_with('[') && text.ends_with(']')) ||
      (text.starts_with('(') && text.ends_with(')'))) {
    text = text.substr(1, text.size() - 2);
    if (text.empty()) return shape;
    if (text.ends_with(',')) text.remove_suffix(1);
  }
  for (const std::string_view item : split(text, contains(text, "x") ? 'x' : ',')) {
    const auto extent = parse_natural(trim(item));
    if (!extent) return std::nullopt;
    shape.push_back(*extent);
  }
  return shape;
}

void for_each_run(const Box& box, const Shape& shape,
                  FunctionRef<void(std::uint64_t, std::uint64_t, std::uint64_t)> visit) {
  const Shape strides = c_strides(shape);
  std::uint64_t run = 1;
  for (std::size_t axis = strides.size(); axis-- > 0 && run == strides[axis];)
    run *= box.extent[axis];
  for (std::uint64_t done = 0; done < element_count(box.extent); done += run) {
    visit(dot(box.offset, strides) + dot(unravel(done, box.extent), strides), done, run);
  }
}

void copy_strided(const std::byte* from, const Shape& from_strides, std::byte* to,
                  const Shape& to_strides, const Shape& extent, std::size_t size) {
  std::vector<Axis> axes;
  for (std::size_t i = 0; i < extent.size(); ++i) {
    if (extent[i] == 0) return;
    if (extent[i] > 1) axes.push_back({extent[i], from_strides[i], to_strides[i]});
  }
  std::ranges::sort(axes, std::greater{}, &Axis::to);
  // Axes that are contiguous on both sides become one wider element.
  while (!axes.empty() && axes.back().from == size && axes.back().to == size) {
    size *= axes.back().extent;
    axes.pop_back();
  }
  while (axes.size() < 2) axes.insert(axes.begin(), Axis{1, 0, 0});
  // The innermost plane pairs the destination's fastest axis with the source's.
  const auto fastest = std::ranges::min_element(axes.begin(), axes.end() - 1, {}, &Axis::from);
  std::rotate(fastest, fastest + 1, axes.end() - 1);
  copy_axes(from, to, axes, 0, size);
}

}  // namespace numcheck
