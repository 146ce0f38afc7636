#include "src/classify/magnitude.hpp"

#include "src/classify/layers.hpp"
#include "src/classify/masks.hpp"

namespace numcheck {

namespace {

/// A model may keep its causal mask as a buffer that is called bias.
bool may_hold_mask(Part part) { return part == Part::activation || part == Part::bias; }

}  // namespace

Number magnitude_of(const Tensor& tensor, const Statistics& statistics) {
  // Scores are far smaller than what hides them.
  constexpr Number kMaskOverScores = 30, kNearLowestF16 = -65000;
  const Number least = statistics.min;
  const bool holds_mask =
      least <= kHighestMask && -least > kMaskOverScores * std::abs(statistics.max) &&
      tensor.shape.size() > 1 && may_hold_mask(part_of(tensor)) &&
      (is_lowest(least, DType::f32) || is_hand_made_mask(static_cast<double>(least)) ||
       (tensor.dtype == DType::f16 && least <= kNearLowestF16));
  return holds_mask ? std::abs(statistics.max) : statistics.abs_max;
}

}  // namespace numcheck
