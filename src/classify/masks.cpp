#include "src/classify/masks.hpp"

#include <cfloat>

#include "src/base/text.hpp"
#include "src/classify/kinds.hpp"

namespace numcheck {
namespace {

constexpr double kLowestF16 = -65504;

/// In its own module's name or its ending: mask_head.fc.output does not.
bool says_mask(const Tensor& tensor) {
  const std::string_view name = tensor.name;
  const std::size_t own =
      name.starts_with(tensor.layer) ? tensor.layer.view().find_last_of("./") + 1 : 0;
  const std::string text = to_lower(name.substr(own));
  return contains(text, "mask") && !contains(text, "unmask");
}

/// An output of zeros and -Inf may as well be the log of ones and zeros.
bool may_be_mask(const Tensor& tensor) {
  return holds_floats(tensor) && !(tensor.dtype && is_complex(*tensor.dtype)) &&
         tensor.shape.size() > 1 &&
         (tensor.role == Role::input || tensor.role == Role::none ||
          (tensor.role == Role::output && says_mask(tensor)));
}

}  // namespace

bool is_lowest(Number value, DType type) {
  constexpr double kLowestF16InBf16 = -65536, kLowestBf16 = -0x1.FEp127;
  return value == kLowestF16 || value == kLowestF16InBf16 || value == -FLT_MAX ||
         value == kLowestBf16 || value == -DBL_MAX || (is_fp8(type) && value == -max_finite(type));
}

bool is_hand_made_mask(double value) {
  if (!(value <= kHighestMask)) return false;
  // Within 1% of a power of ten, or of the -5e4 that is used to stay clear of f16's end.
  return std::abs(std::remainder(std::log10(-value), 1)) < 4e-3 || std::abs(value + 5e4) < 500;
}

bool masks_agree(Number ref, DType ref_type, Number other, DType other_type) {
  if (ref > kHighestFp8Mask || other > kHighestFp8Mask) return false;
  const bool ref_masked = ref == -INFINITY || is_lowest(ref, ref_type);
  const bool other_masked = other == -INFINITY || is_lowest(other, other_type);
  // In f16 a score still shows after the lowest value is added to it.
  const auto nearly = [](Number value) { return value >= kLowestF16 && value <= -65000; };
  const bool hand_made =
      is_hand_made_mask(static_cast<double>(ref)) && std::abs(other / ref - 1) <= 0x1p-8;
  return (ref_masked && (other_masked || nearly(other))) ||
         (other_masked && other > -INFINITY && nearly(ref)) || hand_made;
}

bool is_attention_mask(const Tensor& tensor, const Statistics& statistics) {
  if (!(statistics.max == 0) || statistics.nan != 0U || statistics.pos_inf != 0U ||
      !may_be_mask(tensor))
    return false;
  const bool has_neg_inf = statistics.at_least(Flaw::neg_inf) > 0;
  if (statistics.min == 0 || !is_known(statistics.min)) return has_neg_inf;
  const bool lowest = is_lowest(statistics.min, tensor.dtype.value_or(DType::f32));
  const bool hand_made = is_hand_made_mask(static_cast<double>(statistics.min));
  if (is_known(statistics.abs_min_nonzero))
    return (lowest || hand_made) && statistics.abs_min_nonzero == -statistics.min;
  // Recorded statistics may not say what lies between the least value and zero. That may then be
  // near a power of ten by chance, which must not excuse -Inf.
  return lowest || (hand_made && !has_neg_inf);
}

}  // namespace numcheck
