#pragma once

// What a tensor's values are for.

#include "numcheck/tensor.hpp"

namespace numcheck {

/// As against indices, token ids and flags. A tensor of unknown type counts, since logs record only
/// floats.
inline bool holds_floats(const Tensor& tensor) {
  return !tensor.dtype || !is_integral(*tensor.dtype);
}

/// Whether its rows sum to 1, as after a softmax.
inline bool is_distribution(const Shape& shape, Number mean_magnitude) {
  return shape.size() > 1 && std::abs(mean_magnitude * shape.back() - 1) < 0.01;
}

}  // namespace numcheck
