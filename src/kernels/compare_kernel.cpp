#include <array>
#include <cmath>
#include <vector>

#include "src/kernels/differences.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "src/kernels/compare_kernel.cpp"
#include <hwy/foreach_target.h>  // Must come before highway.h.

#include <hwy/highway.h>

#include "src/kernels/compare_block-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace numcheck::HWY_NAMESPACE {

constexpr std::size_t kCompareBlock = 4096;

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
    highest_mask_ = highest_mask(ref_type, other_type);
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
    note_fractions(ref, count, total.ref_grain);
    note_fractions(other, count, total.other_grain);
    return total;
  }

 private:
  /// Values that are not whole numbers show at once, so a few are enough.
  void note_fractions(Values values, std::size_t count, Grain& grain) {
    constexpr std::size_t kSample = 64;
    for (std::size_t at = 0; at < count && !grain.has_fractions; at += kSample + count / 8) {
      const std::size_t size = std::min(kSample, count - at);
      widen(values.from(at), size, a_.data());
      grain.has_fractions = std::any_of(a_.begin(), a_.begin() + size, [](double v) HWY_ATTR {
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
    if (const auto found = compare_usual(ref, other, count, so_far)) return *found;
    if (const auto found = compare_apart(ref, other, count, so_far)) return *found;
    return compare_one_by_one(ref, other, count, options_);
  }

  /// Takes NaN, Inf and what may be masks out for the slow path, and leaves zeros in their place.
  std::optional<Differences> compare_apart(Values ref, Values other, std::size_t count,
                                           const Differences& so_far) {
    widen(ref, count, a_.data());
    widen(other, count, b_.data());
    std::array<std::uint16_t, kCompareBlock> places;
    std::size_t odd = 0;
    for (std::size_t i = 0; i < count; ++i) {
      const bool usual = std::min(a_[i], b_[i]) > highest_mask_ && a_[i] + b_[i] < INFINITY;
      places[odd] = static_cast<std::uint16_t>(i);
      odd += usual ? 0 : 1;
    }
    if (odd == 0 || 2 * odd > count) return std::nullopt;
    const auto take_apart = [&](Values values, std::vector<std::byte>& room) HWY_ATTR {
      const std::size_t size = size_of(values.type);
      room.resize((count + odd) * size);
      std::memcpy(room.data(), values.bytes, count * size);
      for (std::size_t i = 0; i < odd; ++i) {
        std::memcpy(&room[(count + i) * size], &room[places[i] * size], size);
        std::memset(&room[places[i] * size], 0, size);
      }
      return Values{values.type, room.data()};
    };
    const Values a = take_apart(ref, ref_apart_);
    const Values b = take_apart(other, other_apart_);
    std::optional<Differences> found = compare_usual(a, b, count, so_far);
    if (!found) return std::nullopt;
    found->count -= odd;
    found->compared -= odd;
    found->ref_zeros -= odd;
    Differences rest = compare_one_by_one(a.from(count), b.from(count), odd, options_);
    if (rest.first_mismatch != kNowhere) rest.first_mismatch = places[rest.first_mismatch];
    found->merge(rest);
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
                       .ref_grain = {sums.ref_mantissas},
                       .other_grain = {sums.other_mantissas}};
  }

  const CompareOptions& options_;
  bool in_floats_;
  double lowest_usual_, highest_mask_;
  double largest_usual_squares_;
  std::array<double, kCompareBlock> a_, b_;
  std::vector<std::byte> ref_apart_, other_apart_;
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
