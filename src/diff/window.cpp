#include "src/diff/window.hpp"

#include <algorithm>

#include "src/kernels/differences.hpp"

namespace numcheck {

Box window_around(const Shape& shape, const Shape& position, std::uint64_t most) {
  Box box{Shape(shape.size()), shape};
  for (std::size_t axis = 0; axis + 2 < shape.size(); ++axis) {
    const std::uint64_t rest = element_count(box.extent) / shape[axis];
    box.extent[axis] = std::clamp<std::uint64_t>(most / rest, 1, shape[axis]);
    box.offset[axis] = std::min(position[axis], shape[axis] - box.extent[axis]);
  }
  for (std::uint64_t longest = most; element_count(box.extent) > most; longest /= 2) {
    for (std::uint64_t& extent : box.extent) extent = std::min(extent, longest);
  }
  return box;
}

Array load(const View& view, const Box& box) {
  Array stored(static_cast<Eigen::Index>(element_count(box.extent)));
  view.source->open()->read(box, [&](const std::byte* values) {
    widen({view.dtype, values}, stored.size(), stored.data());
  });
  Array values(stored.size());
  copy_strided(reinterpret_cast<const std::byte*>(stored.data()),
               dense_strides(box.extent, view.source->storage().order, sizeof(double)),
               reinterpret_cast<std::byte*>(values.data()), c_strides(box.extent, sizeof(double)),
               box.extent, sizeof(double));
  return values;
}

Array permuted(const Array& values, const Shape& shape, const AxisOrder& axes) {
  Array result(values.size());
  copy_strided(reinterpret_cast<const std::byte*>(values.data()), c_strides(shape, sizeof(double)),
               reinterpret_cast<std::byte*>(result.data()),
               dense_strides(shape, axes, sizeof(double)), shape, sizeof(double));
  return result;
}

Rows rows_along(const Array& values, const Shape& shape, std::size_t axis) {
  AxisOrder axes = c_order(shape.size());
  std::rotate(axes.begin(), axes.begin() + axis, axes.begin() + axis + 1);
  const auto count = static_cast<Eigen::Index>(shape[axis]);
  return Eigen::Map<const Rows>(permuted(values, shape, axes).data(), count, values.size() / count);
}

double relative_error(const Array& ref, const Array& other) {
  const auto ordinary = ordinary_cells(ref, other);
  const Array size = ordinary.select(ref.abs(), 0);
  const Array error = ordinary.select((other - ref).abs(), 0);
  if (!(size.sum() > 0)) return INFINITY;
  return std::max(error.matrix().stableNorm() / size.matrix().stableNorm(),
                  error.sum() / size.sum());
}

}  // namespace numcheck
