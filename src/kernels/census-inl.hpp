// Counts and extremes of a block of floats, taken from their bits as integers. That is exact on
// every target, and works at the type's own width.
#if defined(NUMCHECK_CENSUS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef NUMCHECK_CENSUS_INL
#undef NUMCHECK_CENSUS_INL
#else
#define NUMCHECK_CENSUS_INL
#endif

#include <algorithm>
#include <limits>

#include <hwy/highway.h>

#include "src/kernels/blocks-inl.hpp"
#include "src/kernels/float_lanes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace numcheck::HWY_NAMESPACE {

struct Census {
  std::size_t non_finite = 0, pos_inf = 0, neg_inf = 0, zero = 0, subnormal = 0;
  // Magnitudes as bit patterns. The largest are 0 where there is no such value.
  std::uint64_t largest_positive = 0, largest_negative = 0, smallest_nonzero = 0;
  /// The census was taken without counting NaN and Inf, and met some: take it again.
  bool saw_non_finite = false;
};

template <DType Type, bool CountNonFinite>
HWY_NOINLINE Census take_census(const std::byte* block, std::size_t count) {
  using Lanes = FloatLanes<Type>;
  using Signed = typename Lanes::Signed;
  using Unsigned = typename Lanes::Unsigned;
  constexpr Signed kMagnitude = std::numeric_limits<Signed>::max();
  constexpr Signed kSign = std::numeric_limits<Signed>::min();
  [[maybe_unused]] constexpr auto kTop = static_cast<Signed>(Lanes::kFormat.max_finite_bits());
  [[maybe_unused]] constexpr auto kInf = static_cast<Signed>(Lanes::kFormat.max_finite_bits() + 1);
  // Where NaN is not a magnitude, it does not show in the extremes.
  constexpr bool kCount = CountNonFinite || Lanes::kNegativeZeroIsNan;

  const hn::ScalableTag<Signed> d;
  const hn::ScalableTag<Unsigned> du;
  const std::size_t step = hn::Lanes(d) * Lanes::kSize;
  const auto magnitude_mask = hn::Set(d, kMagnitude);
  const auto subnormal_end = hn::Set(
      d, static_cast<Signed>(kSign + static_cast<Signed>(Lanes::kFormat.min_normal_bits() - 1)));
  // As signed integers the greatest is the largest positive float, as unsigned the largest
  // negative.
  auto signed_max = hn::Zero(d);
  auto unsigned_max = hn::Zero(du);
  auto least_rank = magnitude_mask;
  Census census;

  const auto add = [&](const std::byte* at) HWY_ATTR {
    auto bits = load_lanes(d, at);
    if constexpr (kCount) {
      const auto bad = Lanes::kNegativeZeroIsNan
                           ? hn::Eq(bits, hn::Set(d, kSign))
                           : hn::Gt(hn::And(bits, magnitude_mask), hn::Set(d, kTop));
      census.non_finite += hn::CountTrue(d, bad);
      if constexpr (Lanes::kHasInf) {
        census.pos_inf += hn::CountTrue(d, hn::Eq(bits, hn::Set(d, kInf)));
        census.neg_inf += hn::CountTrue(d, hn::Eq(bits, hn::Set(d, kSign | kInf)));
      }
      bits = hn::IfThenZeroElse(bad, bits);
    }
    signed_max = hn::Max(signed_max, bits);
    unsigned_max = hn::Max(unsigned_max, hn::BitCast(du, bits));
    // Wraps around, so that zero ranks last and the other magnitudes keep their order.
    const auto rank = hn::Add(hn::And(bits, magnitude_mask), magnitude_mask);
    least_rank = hn::Min(least_rank, rank);
    census.zero += hn::CountTrue(d, hn::Eq(rank, magnitude_mask));
    census.subnormal += hn::CountTrue(d, hn::Lt(rank, subnormal_end));
  };

  const std::size_t bytes = count * Lanes::kSize;
  std::size_t done = 0;
  for (; done + 2 * step <= bytes; done += 2 * step) {
    prefetch_next_block<0>(block, done);
    add(block + done);
    add(block + done + step);
  }
  std::size_t padding = 0;
  if (done < bytes) {
    const PaddedTail<2 * hn::MaxLanes(d) * Lanes::kSize> tail(block + done, bytes - done);
    add(tail.data());
    add(tail.data() + step);
    padding = (done + 2 * step - bytes) / Lanes::kSize;
  }
  census.zero -= padding + census.non_finite;

  const auto greater = [](auto a, auto b) HWY_ATTR { return std::max(a, b); };
  const auto lesser = [](auto a, auto b) HWY_ATTR { return std::min(a, b); };
  const Unsigned highest = fold_lanes(du, unsigned_max, Unsigned{0}, greater);
  census.largest_positive = static_cast<Unsigned>(fold_lanes(d, signed_max, Signed{0}, greater));
  census.largest_negative = highest > Unsigned{kMagnitude} ? highest & Unsigned{kMagnitude} : 0;
  census.smallest_nonzero = static_cast<Unsigned>(
      static_cast<Unsigned>(fold_lanes(d, least_rank, kMagnitude, lesser)) - Unsigned{kMagnitude});
  census.saw_non_finite =
      std::max(census.largest_positive, census.largest_negative) > Lanes::kFormat.max_finite_bits();
  return census;
}

/// How many magnitudes lie from `low`, which is not 0, to `high`. Both are bit patterns.
template <DType Type>
HWY_NOINLINE std::size_t count_magnitudes(const std::byte* block, std::size_t count,
                                          std::uint64_t low, std::uint64_t high) {
  using Lanes = FloatLanes<Type>;
  using Signed = typename Lanes::Signed;
  const hn::ScalableTag<Signed> d;
  const std::size_t step = hn::Lanes(d) * Lanes::kSize;
  const auto count_at = [&](const std::byte* at) HWY_ATTR {
    const auto magnitude =
        hn::And(load_lanes(d, at), hn::Set(d, std::numeric_limits<Signed>::max()));
    return hn::CountTrue(d,
                         hn::AndNot(hn::Gt(magnitude, hn::Set(d, static_cast<Signed>(high))),
                                    hn::Gt(magnitude, hn::Set(d, static_cast<Signed>(low - 1)))));
  };
  const std::size_t bytes = count * Lanes::kSize;
  std::size_t found = 0;
  std::size_t done = 0;
  for (; done + step <= bytes; done += step) found += count_at(block + done);
  if (done < bytes) {
    found +=
        count_at(PaddedTail<hn::MaxLanes(d) * Lanes::kSize>(block + done, bytes - done).data());
  }
  return found;
}

}  // namespace numcheck::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
