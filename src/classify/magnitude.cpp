#include "src/classify/magnitude.hpp"

#include "src/classify/masks.hpp"

namespace numcheck {

Number magnitude_of(const Tensor& tensor, const Statistics& statistics) {
  // Scores are far smaller than what hides them.
  constexpr Number kMaskOverScores = 30, kNearLowestF16 = -65000;
  const Number least = statistics.min;
  const bool holds_mask =
      least <= kHighestMask && -least > kMaskOverScores * std::abs(statistics.max) &&
      tensor.shape.size() > 1 && tensor.role != Role::weight && !is_gradient(tensor.role) &&
      (is_lowest(least, DType::f32) || is_hand_made_mask(static_cast<double>(least)) ||
       (tensor.dtype == DType::f16 && least <= kNearLowestF16));
  return holds_mask ? std::abs(statistics.max) : statistics.abs_max;
}

}  // namespace numcheck
