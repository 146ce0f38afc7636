#pragma once

// What an attention mask is. python/numcheck/_rules.py repeats the part that the recorder needs,
// and tests/rules/masks.json tests both.

#include "numcheck/tensor.hpp"

namespace numcheck {

/// No value above this hides a score: in an fp8 type, and in any wider one.
inline constexpr double kHighestFp8Mask = -200;
inline constexpr double kHighestMask = -9900;

inline double highest_mask(DType ref, DType other) {
  return is_fp8(ref) || is_fp8(other) ? kHighestFp8Mask : kHighestMask;
}

/// The lowest finite value of `type`, or of a type of 16 bits or more that it may have been cast
/// from.
bool is_lowest(Number value, DType type);
/// Constants such as -1e4 and -1e9, perhaps rounded or with a score added.
bool is_hand_made_mask(double value);
/// Whether a cell is masked on both sides of a pair.
bool masks_agree(Number ref, DType ref_type, Number other, DType other_type);

/// Whether a tensor holds only zeros and values that hide a score, and stands where a mask may.
bool is_attention_mask(const Tensor& tensor, const Statistics& statistics);

}  // namespace numcheck
