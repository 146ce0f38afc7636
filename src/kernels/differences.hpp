#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "numcheck/mapping.hpp"
#include "numcheck/statistics.hpp"
#include "src/classify/masks.hpp"
#include "src/classify/precision.hpp"

namespace numcheck {

/// The share of an element's own size that Differences::excess does not count.
inline constexpr double kOwnShare = 1.0 / 16;

struct CompareOptions {
  double scale = 1;  ///< Multiplies NEW's values.
  std::optional<Tolerance> tolerance;
  /// Whether masked cells agree with each other whatever their type.
  bool masks_agree = false;
};

/// The partial result of a comparison. With a = REF, b = NEW and d = b - a, the sums cover the
/// `compared` values: those that are finite and not masked on both sides.
struct Differences {
  std::uint64_t count = 0, compared = 0, ref_zeros = 0, shared_nans = 0;
  std::uint64_t non_finite_mismatches = 0, mask_mismatches = 0;
  bool masks_differ = false;  ///< They lie in the same places but hold other values.
  bool violates_tolerance = false;
  Number aa = 0, bb = 0, dd = 0, ad = 0;    ///< Sums of products.
  Number abs_a = 0, abs_d = 0, growth = 0;  ///< Sums of |a|, |d| and |b| - |a|.
  Number max_abs = 0;
  Number excess = 0;  ///< The largest |d| - kOwnShare * |a|.
  std::uint64_t worst = kNowhere, first_mismatch = kNowhere;
  UsedBits ref_bits, other_bits;

  [[nodiscard]] bool identical() const {
    return max_abs == 0 && non_finite_mismatches == 0 && mask_mismatches == 0 && !masks_differ;
  }

  /// What the same values give when they come `repeats` times over.
  [[nodiscard]] Differences times(std::uint64_t repeats) const {
    Differences all = *this;
    for (std::uint64_t* counted : {&all.count, &all.compared, &all.ref_zeros, &all.shared_nans,
                                   &all.non_finite_mismatches, &all.mask_mismatches}) {
      *counted *= repeats;
    }
    for (Number* sum : {&all.aa, &all.bb, &all.dd, &all.ad, &all.abs_a, &all.abs_d, &all.growth})
      *sum *= repeats;
    return all;
  }

  /// Both sides must count positions from the same element.
  void merge(const Differences& other) {
    count += other.count;
    compared += other.compared;
    ref_zeros += other.ref_zeros;
    shared_nans += other.shared_nans;
    non_finite_mismatches += other.non_finite_mismatches;
    mask_mismatches += other.mask_mismatches;
    masks_differ = masks_differ || other.masks_differ;
    violates_tolerance = violates_tolerance || other.violates_tolerance;
    aa += other.aa;
    bb += other.bb;
    dd += other.dd;
    ad += other.ad;
    abs_a += other.abs_a;
    abs_d += other.abs_d;
    growth += other.growth;
    if (other.max_abs > max_abs || (other.max_abs == max_abs && other.worst < worst)) {
      worst = other.worst;
    }
    max_abs = std::max(max_abs, other.max_abs);
    excess = std::max(excess, other.excess);
    first_mismatch = std::min(first_mismatch, other.first_mismatch);
    ref_bits.merge(other.ref_bits);
    other_bits.merge(other.other_bits);
  }
};

/// Values of a real type, which need not be aligned.
struct Values {
  DType type;
  const std::byte* bytes;

  [[nodiscard]] Values from(std::size_t index) const {
    return {type, bytes + index * size_of(type)};
  }
};

/// Compares `count` values on the current SIMD target.
Differences compare_values(Values ref, Values other, std::size_t count,
                           const CompareOptions& options);

/// The same, one value at a time in extended precision. It takes what the vector kernel cannot:
/// NaN, Inf, masks, 64-bit integers, and values whose squares leave the range of their type.
Differences compare_one_by_one(Values ref, Values other, std::size_t count,
                               const CompareOptions& options);

/// Converts values to doubles, which is exact but for 64-bit integers.
void widen(Values values, std::size_t count, double* into);

}  // namespace numcheck
