#include <array>
#include <cmath>

#include "src/base/function_ref.hpp"
#include "src/kernels/differences.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "src/kernels/compare_kernel.cpp"
#include <hwy/foreach_target.h>  // Must come before highway.h.

#include <hwy/highway.h>

#include "src/kernels/compare_block-inl.hpp"
#include "src/kernels/sieve-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace numcheck::HWY_NAMESPACE {

bool fits_float_lanes(DType type) {
  return type == DType::f32 || type == DType::f16 || type == DType::bf16;
}

template <DType A>
BlockSums sum_against(const std::byte* ref, Values other, std::size_t count, double scale,
                      double slope) {
  if (other.type == DType::f32)
    return sum_block<A, DType::f32>(ref, other.bytes, count, scale, slope);
  if (other.type == DType::f16)
    return sum_block<A, DType::f16>(ref, other.bytes, count, scale, slope);
  return sum_block<A, DType::bf16>(ref, other.bytes, count, scale, slope);
}

class Comparison {
 public:
  Comparison(DType ref_type, DType other_type, const CompareOptions& options) : options_(options) {
    int exponent = 0;
    // Any other scale would be rounded twice in floats.
    in_floats_ = fits_float_lanes(ref_type) && fits_float_lanes(other_type) &&
                 std::abs(std::frexp(options.scale, &exponent)) == 0.5 && std::abs(exponent) < 64;
    const bool any_fp8 = is_fp8(ref_type) || is_fp8(other_type);
    lowest_usual_ = any_fp8 ? -200 : -65000;
    largest_usual_squares_ = is_integral(ref_type) || is_integral(other_type) ? 0x1p104 : INFINITY;
  }

  Differences run(Values ref, Values other, std::size_t count) {
    Differences total;
    std::size_t worst_block = 0;
    for (std::size_t done = 0; done < count; done += kCompareBlock) {
      Differences block = compare_block(ref.from(done), other.from(done),
                                        std::min(kCompareBlock, count - done), total);
      if (block.max_abs > total.max_abs) worst_block = done;
      if (block.first_mismatch != kNowhere) block.first_mismatch += done;
      total.merge(block);
    }
    total.worst = kNowhere;
    if (total.max_abs > 0) {
      const std::size_t size = std::min(kCompareBlock, count - worst_block);
      total.worst =
          worst_block + find_worst(ref.from(worst_block), other.from(worst_block), size, total);
    }
    note_fractions(ref, count, total.ref_bits);
    note_fractions(other, count, total.other_bits);
    return total;
  }

 private:
  /// Values that are not whole numbers show at once, so a few are enough.
  void note_fractions(Values values, std::size_t count, UsedBits& used) {
    constexpr std::size_t kSample = 64;
    for (std::size_t at = 0; at < count && !used.has_fractions; at += kSample + count / 8) {
      const std::size_t size = std::min(kSample, count - at);
      widen(values.from(at), size, a_.data());
      used.has_fractions = std::any_of(a_.begin(), a_.begin() + size, [](double v) HWY_ATTR {
        return std::abs(v - std::trunc(v)) > 0;
      });
    }
  }

  /// Also makes `total.max_abs` exact, where a float rounded it.
  std::size_t find_worst(Values ref, Values other, std::size_t count, Differences& total) {
    if (!is_usual(sum(ref, other, count, kOwnShare)))
      return compare_one_by_one(ref, other, count, options_).worst;
    widen(ref, count, a_.data());
    widen(other, count, b_.data());
    std::size_t worst = 0;
    double largest = 0;
    for (std::size_t i = 0; i < count; ++i) {
      const double size = std::abs(b_[i] * options_.scale - a_[i]);
      if (size > largest) {
        largest = size;
        worst = i;
      }
    }
    total.max_abs = largest;
    return worst;
  }

  BlockSums sum(Values ref, Values other, std::size_t count, double slope) {
    const double scale = options_.scale;
    if (!in_floats_) {
      return sum_block<DType::f64, DType::f64>(as_doubles(ref, count, a_),
                                               as_doubles(other, count, b_), count, scale, slope);
    }
    if (ref.type == DType::f32)
      return sum_against<DType::f32>(ref.bytes, other, count, scale, slope);
    if (ref.type == DType::f16)
      return sum_against<DType::f16>(ref.bytes, other, count, scale, slope);
    return sum_against<DType::bf16>(ref.bytes, other, count, scale, slope);
  }

  static const std::byte* as_doubles(Values values, std::size_t count,
                                     std::array<double, kCompareBlock>& room) {
    if (values.type == DType::f64) return values.bytes;
    widen(values, count, room.data());
    return reinterpret_cast<const std::byte*>(room.data());
  }

  /// Whether the block is free of NaN, Inf and masks, and no square overflowed or vanished.
  [[nodiscard]] bool is_usual(const BlockSums& sums) const {
    const double tiny = in_floats_ ? 1e-15 : 1e-140;
    const auto vanishes = [&](double size) HWY_ATTR { return size > 0 && size < tiny; };
    return sums.aa + sums.bb + sums.dd < largest_usual_squares_ && sums.lowest > lowest_usual_ &&
           !is_hand_made_mask(sums.lowest) && !vanishes(sums.max_abs) &&
           !vanishes(sums.abs_a / kCompareBlock);
  }

  Differences compare_block(Values ref, Values other, std::size_t count,
                            const Differences& so_far) {
    // Odd cells come in block after block, so after one such block the next is sifted at once.
    if (!last_had_special_cells_) {
      if (const auto found = compare_usual(ref, other, count, so_far)) return *found;
    }
    const auto found = in_floats_ ? compare_sifted<float>(ref, other, count, so_far)
                                  : compare_sifted<double>(ref, other, count, so_far);
    return found ? *found : compare_one_by_one(ref, other, count, options_);
  }

  template <class Real>
  std::optional<Differences> compare_sifted(Values ref, Values other, std::size_t count,
                                            const Differences& so_far) {
    Sieve<Real> sieve;
    const SpecialCells special = sieve.sift(ref, other, count);
    last_had_special_cells_ = special.size() > 0;
    std::optional<Differences> found = compare_usual(sieve.ref(), sieve.other(), count, so_far);
    if (!found) return std::nullopt;
    found->count -= special.repeats + special.others;
    found->compared -= special.size();
    found->ref_zeros -= special.size();
    found->shared_nans = special.shared_nans;
    found->non_finite_mismatches = special.lone_nans;
    found->first_mismatch = special.first_lone_nan;
    if (special.repeats > 0) {
      found->merge(compare_at(ref, other, 1, [&](std::size_t) {
                     return special.first_repeat;
                   }).times(special.repeats));
    }
    if (special.others > 0) {
      found->merge(compare_at(ref, other, special.others,
                              [&](std::size_t i) { return sieve.other_place(i); }));
    }
    return found;
  }

  /// Compares `count` scattered cells one by one.
  Differences compare_at(Values ref, Values other, std::size_t count,
                         FunctionRef<std::size_t(std::size_t)> place_of) {
    const auto gather = [&](Values values, std::array<double, kCompareBlock>& room) HWY_ATTR {
      auto* into = reinterpret_cast<std::byte*>(room.data());
      const std::size_t size = size_of(values.type);
      for (std::size_t i = 0; i < count; ++i)
        std::memcpy(into + i * size, values.bytes + place_of(i) * size, size);
      return Values{values.type, into};
    };
    Differences found = compare_one_by_one(gather(ref, a_), gather(other, b_), count, options_);
    if (found.first_mismatch != kNowhere) found.first_mismatch = place_of(found.first_mismatch);
    return found;
  }

  std::optional<Differences> compare_usual(Values ref, Values other, std::size_t count,
                                           const Differences& so_far) {
    // A little under the tolerance, so that rounding cannot hide a violation.
    constexpr double kSafe = 1 - 1e-6;
    const std::optional<Tolerance>& tolerance = options_.tolerance;
    const BlockSums sums = sum(ref, other, count, tolerance ? tolerance->rtol * kSafe : kOwnShare);
    if (!is_usual(sums) ||
        (tolerance && !so_far.violates_tolerance && sums.excess > tolerance->atol * kSafe)) {
      return std::nullopt;
    }
    return Differences{.count = count,
                       .compared = count,
                       .ref_zeros = sums.ref_zeros,
                       .aa = sums.aa,
                       .bb = sums.bb,
                       .dd = sums.dd,
                       .ad = sums.ad,
                       .abs_a = sums.abs_a,
                       .abs_d = sums.abs_d,
                       .growth = sums.growth,
                       .max_abs = sums.max_abs,
                       .excess = tolerance ? 0 : sums.excess,
                       .ref_bits = {sums.ref_mantissas},
                       .other_bits = {sums.other_mantissas}};
  }

  const CompareOptions& options_;
  bool in_floats_;
  double lowest_usual_;
  double largest_usual_squares_;
  std::array<double, kCompareBlock> a_, b_;
  bool last_had_special_cells_ = false;
};

void compare_on_target(Values ref, Values other, std::size_t count, const CompareOptions& options,
                       Differences& result) {
  result = Comparison(ref.type, other.type, options).run(ref, other, count);
}

}  // namespace numcheck::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace numcheck {

HWY_EXPORT(compare_on_target);

Differences compare_values(Values ref, Values other, std::size_t count,
                           const CompareOptions& options) {
  Differences result;
  HWY_DYNAMIC_DISPATCH(compare_on_target)(ref, other, count, options, result);
  return result;
}

}  // namespace numcheck
#endif
