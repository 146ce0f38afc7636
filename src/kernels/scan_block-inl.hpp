// One pass over a block of floats. Counts and extremes come from their bits as integers, which is
// exact on every target and works at the type's own width.
#if defined(NUMCHECK_SCAN_BLOCK_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef NUMCHECK_SCAN_BLOCK_INL
#undef NUMCHECK_SCAN_BLOCK_INL
#else
#define NUMCHECK_SCAN_BLOCK_INL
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
  /// Of `(value - shift) * scale` over the finite values, and of its square.
  double sum = 0, squares = 0;
};

/// What deviations are taken from, and a power of two that keeps their squares in range.
struct Centre {
  /// A finite value of the block's own type, so that it can stand in for what is not summed.
  std::uint64_t shift_bits = 0;
  double shift = 0;
  double scale = 1;
};

/// Adds the lanes of `v`, floats or doubles, to a vector of doubles.
template <class D, class Total>
HWY_INLINE Total add_as_doubles(D d, hn::Vec<D> v, Total total) {
  if constexpr (std::is_same_v<hn::TFromD<D>, double>) {
    return hn::Add(total, v);
  } else {
    const hn::ScalableTag<double> dd;
    HWY_ALIGN float lanes[hn::MaxLanes(D())];
    hn::Store(v, d, lanes);
    for (std::size_t i = 0; i < hn::Lanes(d); i += hn::Lanes(dd)) {
      total =
          hn::Add(total, hn::PromoteTo(dd, hn::Load(hn::Rebind<float, decltype(dd)>(), lanes + i)));
    }
    return total;
  }
}

template <class D>
HWY_INLINE std::size_t count_true(D d, hn::Mask<D> mask) {
#if HWY_TARGET == HWY_AVX2
  // It has no instruction that gathers a bit from each 16-bit lane.
  const hn::Repartition<std::uint8_t, D> bytes;
  return hn::CountTrue(bytes, hn::MaskFromVec(hn::BitCast(bytes, hn::VecFromMask(d, mask)))) /
         sizeof(hn::TFromD<D>);
#else
  return hn::CountTrue(d, mask);
#endif
}

template <DType Type, bool CountNonFinite>
HWY_NOINLINE Census take_census(const std::byte* block, std::size_t count, const Centre& centre) {
  using Lanes = FloatLanes<Type>;
  using Signed = typename Lanes::Signed;
  using Unsigned = typename Lanes::Unsigned;
  using Real = typename Lanes::Real;
  constexpr Signed kMagnitude = std::numeric_limits<Signed>::max();
  constexpr Signed kSign = std::numeric_limits<Signed>::min();
  [[maybe_unused]] constexpr auto kTop = static_cast<Signed>(Lanes::kFormat.max_finite_bits());
  [[maybe_unused]] constexpr auto kInf = static_cast<Signed>(Lanes::kFormat.max_finite_bits() + 1);
  // Where NaN is not a magnitude, it does not show in the extremes.
  constexpr bool kCount = CountNonFinite || Lanes::kNegativeZeroIsNan;
  // A float lane takes about this many terms before it is emptied into doubles, which keeps its
  // rounding below 1e-6 of the terms' size.
  constexpr std::size_t kTermsPerLane = 16;

  const hn::ScalableTag<Signed> d;
  const hn::ScalableTag<Unsigned> du;
  const hn::ScalableTag<Real> dr;
  const hn::ScalableTag<double> dd;
  const std::size_t step = hn::Lanes(d) * Lanes::kSize;
  const auto magnitude_mask = hn::Set(d, kMagnitude);
  const auto subnormal_end = hn::Set(
      d, static_cast<Signed>(kSign + static_cast<Signed>(Lanes::kFormat.min_normal_bits() - 1)));
  const auto shift_bits = hn::Set(d, static_cast<Signed>(centre.shift_bits));
  const auto factor = hn::Set(dr, static_cast<Real>(centre.scale * Lanes::kWidenFactor));
  const auto minus_shift = hn::Set(dr, static_cast<Real>(-centre.shift * centre.scale));
  // As signed integers the greatest is the largest positive float, as unsigned the largest
  // negative.
  auto signed_max = hn::Zero(d);
  auto unsigned_max = hn::Zero(du);
  auto least_rank = magnitude_mask;
  std::size_t non_finite = 0, pos_inf = 0, neg_inf = 0, zero = 0, subnormal = 0;

  // Returns the values with the shift in place of NaN and Inf.
  const auto count_at = [&](const std::byte* at) HWY_ATTR {
    auto bits = load_lanes(d, at);
    auto to_sum = bits;
    if constexpr (kCount) {
      const auto bad = Lanes::kNegativeZeroIsNan
                           ? hn::Eq(bits, hn::Set(d, kSign))
                           : hn::Gt(hn::And(bits, magnitude_mask), hn::Set(d, kTop));
      non_finite += count_true(d, bad);
      if constexpr (Lanes::kHasInf) {
        pos_inf += count_true(d, hn::Eq(bits, hn::Set(d, kInf)));
        neg_inf += count_true(d, hn::Eq(bits, hn::Set(d, kSign | kInf)));
      }
      to_sum = hn::IfThenElse(bad, shift_bits, bits);
      bits = hn::IfThenZeroElse(bad, bits);
    }
    signed_max = hn::Max(signed_max, bits);
    unsigned_max = hn::Max(unsigned_max, hn::BitCast(du, bits));
    // Wraps around, so that zero ranks last and the other magnitudes keep their order.
    const auto rank = hn::Add(hn::And(bits, magnitude_mask), magnitude_mask);
    least_rank = hn::Min(least_rank, rank);
    zero += count_true(d, hn::Eq(rank, magnitude_mask));
    subnormal += count_true(d, hn::Lt(rank, subnormal_end));
    return to_sum;
  };

  // Four chains of additions, to hide their latency. Vectors cannot be put in arrays on SVE.
  auto sum0 = hn::Zero(dr), sum1 = sum0, sum2 = sum0, sum3 = sum0;
  auto squares0 = sum0, squares1 = sum0, squares2 = sum0, squares3 = sum0;
  auto total = hn::Zero(dd), total_squares = total;
  const auto chain = [&](auto& sum, auto& squares) HWY_ATTR {
    return [&](hn::Vec<decltype(dr)> widened) HWY_ATTR {
      const auto term = hn::MulAdd(widened, factor, minus_shift);
      sum = hn::Add(sum, term);
      squares = hn::MulAdd(term, term, squares);
    };
  };
  const auto empty_chains = [&]() HWY_ATTR {
    total = add_as_doubles(dr, hn::Add(hn::Add(sum0, sum1), hn::Add(sum2, sum3)), total);
    total_squares = add_as_doubles(
        dr, hn::Add(hn::Add(squares0, squares1), hn::Add(squares2, squares3)), total_squares);
    sum0 = sum1 = sum2 = sum3 = squares0 = squares1 = squares2 = squares3 = hn::Zero(dr);
  };

  const std::size_t bytes = count * Lanes::kSize;
  const std::size_t unrolled = bytes - bytes % (2 * step);
  std::size_t done = 0;
  while (done < unrolled) {
    const std::size_t end = std::min(unrolled, done + kTermsPerLane * 2 * step);
    for (; done < end; done += 2 * step) {
      prefetch_ahead(block + done);
      if (step >= 64) prefetch_ahead(block + done + step);
      Lanes::widen_all(d, count_at(block + done), chain(sum0, squares0), chain(sum1, squares1));
      Lanes::widen_all(d, count_at(block + done + step), chain(sum2, squares2),
                       chain(sum3, squares3));
    }
    empty_chains();
  }
  for (; done < bytes; done += step) {
    const std::size_t present = std::min(step, bytes - done) / Lanes::kSize;
    const PaddedTail<hn::MaxLanes(d) * Lanes::kSize> tail(block + done, present * Lanes::kSize);
    Lanes::widen_all(d, hn::IfThenElse(hn::FirstN(d, present), count_at(tail.data()), shift_bits),
                     chain(sum0, squares0), chain(sum1, squares1));
    zero -= hn::Lanes(d) - present;
  }
  empty_chains();

  Census census{non_finite, pos_inf, neg_inf, zero - non_finite, subnormal};
  const auto greater = [](auto a, auto b) HWY_ATTR { return std::max(a, b); };
  const auto lesser = [](auto a, auto b) HWY_ATTR { return std::min(a, b); };
  const Unsigned highest = fold_lanes(du, unsigned_max, Unsigned{0}, greater);
  census.largest_positive = static_cast<Unsigned>(fold_lanes(d, signed_max, Signed{0}, greater));
  census.largest_negative = highest > Unsigned{kMagnitude} ? highest & Unsigned{kMagnitude} : 0;
  census.smallest_nonzero = static_cast<Unsigned>(
      static_cast<Unsigned>(fold_lanes(d, least_rank, kMagnitude, lesser)) - Unsigned{kMagnitude});
  census.saw_non_finite =
      std::max(census.largest_positive, census.largest_negative) > Lanes::kFormat.max_finite_bits();
  census.sum = hn::GetLane(hn::SumOfLanes(dd, total));
  census.squares = hn::GetLane(hn::SumOfLanes(dd, total_squares));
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
