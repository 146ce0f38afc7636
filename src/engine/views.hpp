#pragma once

#include <memory>

#include "numcheck/tensor.hpp"

namespace numcheck {

/// Values in some shape. Its variations read the same bytes, and copy nothing beforehand.
struct View {
  std::shared_ptr<const Source> source;
  DType dtype = DType::f32;
  Shape shape;

  [[nodiscard]] View permuted(const AxisOrder& axes) const;
  [[nodiscard]] View sliced(const Box& box) const;
  /// As NumPy's, in C order. `to` must hold as many values.
  [[nodiscard]] View reshaped(const Shape& to) const;
};

View view_of(const Tensor& tensor);

Shape without_unit_axes(Shape shape);

}  // namespace numcheck
