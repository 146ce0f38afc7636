// One fused pass over a block of both sides.
#if defined(NUMCHECK_COMPARE_BLOCK_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef NUMCHECK_COMPARE_BLOCK_INL
#undef NUMCHECK_COMPARE_BLOCK_INL
#else
#define NUMCHECK_COMPARE_BLOCK_INL
#endif

#include <hwy/highway.h>

#include "src/kernels/blocks-inl.hpp"
#include "src/kernels/differences.hpp"
#include "src/kernels/float_lanes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace numcheck::HWY_NAMESPACE {

/// As in Differences, but trustworthy only if no value was unusual.
struct BlockSums {
  double aa, bb, dd, ad, abs_a, abs_d, growth, max_abs, excess;
  /// The least value of either side, or minus the magnitude of an f16 one.
  double lowest;
  std::uint64_t ref_mantissas, other_mantissas, ref_zeros;
};

/// `excess` is the largest |d| - slope * |a|.
template <DType A, DType B>
HWY_NOINLINE BlockSums sum_block(const std::byte* ref, const std::byte* other, std::size_t count,
                                 double scale, double slope) {
  using Real = typename FloatLanes<A>::Real;
  constexpr std::size_t kSizeA = FloatLanes<A>::kSize;
  constexpr std::size_t kSizeB = FloatLanes<B>::kSize;
  const hn::ScalableTag<Real> d;
  const std::size_t lanes = hn::Lanes(d);
  const auto factor = hn::Set(d, static_cast<Real>(scale));
  const auto own_share = hn::Set(d, static_cast<Real>(slope));
  const auto zero = hn::Zero(d);
  auto aa = zero, bb = zero, dd = zero, ad = zero, abs_a = zero, abs_d = zero, growth = zero;
  auto max_abs = zero, excess = zero, lowest = zero, bits_a = zero, bits_b = zero;
  std::size_t zeros = 0;

  const auto add = [&](const std::byte* at_a, const std::byte* at_b) HWY_ATTR {
    const auto a = FloatLanes<A>::widen(d, at_a);
    const auto unscaled = FloatLanes<B>::widen(d, at_b);
    const auto b = hn::Mul(unscaled, factor);
    const auto difference = hn::Sub(b, a);
    const auto size_a = hn::Abs(a);
    const auto size_d = hn::Abs(difference);
    aa = hn::MulAdd(a, a, aa);
    bb = hn::MulAdd(b, b, bb);
    dd = hn::MulAdd(difference, difference, dd);
    ad = hn::MulAdd(a, difference, ad);
    abs_a = hn::Add(abs_a, size_a);
    abs_d = hn::Add(abs_d, size_d);
    growth = hn::Add(growth, hn::Sub(hn::Abs(b), size_a));
    max_abs = hn::Max(max_abs, size_d);
    excess = hn::Max(excess, hn::NegMulAdd(own_share, size_a, size_d));
    // Without F16C, NaN and Inf widen to large finite values of either sign.
    lowest = hn::Min(lowest, hn::Min(A == DType::f16 ? hn::Neg(size_a) : a,
                                     B == DType::f16 ? hn::Neg(hn::Abs(unscaled)) : unscaled));
    bits_a = hn::Or(bits_a, a);
    bits_b = hn::Or(bits_b, unscaled);
    zeros += hn::CountTrue(d, hn::Eq(a, zero));
  };

  std::size_t done = 0;
  for (; done + lanes <= count; done += lanes) {
    prefetch_ahead(ref + done * kSizeA);
    prefetch_ahead(other + done * kSizeB);
    add(ref + done * kSizeA, other + done * kSizeB);
  }
  if (done < count) {
    using Tail = PaddedTail<hn::MaxLanes(d) * sizeof(Real)>;
    add(Tail(ref + done * kSizeA, (count - done) * kSizeA).data(),
        Tail(other + done * kSizeB, (count - done) * kSizeB).data());
    zeros -= done + lanes - count;
  }

  const auto sum = [&](auto v) HWY_ATTR { return double{hn::GetLane(hn::SumOfLanes(d, v))}; };
  const auto max = [&](auto v) HWY_ATTR { return double{hn::GetLane(hn::MaxOfLanes(d, v))}; };
  const auto mantissas = [&](auto v) HWY_ATTR {
    const hn::RebindToUnsigned<decltype(d)> du;
    const auto either = [](std::uint64_t x, std::uint64_t y) HWY_ATTR { return x | y; };
    return fold_lanes(du, hn::BitCast(du, v), std::uint64_t{0}, either)
           << (sizeof(Real) == 4 ? 29 : 0);
  };
  return {sum(aa),           sum(bb),           sum(dd),      sum(ad),     sum(abs_a),
          sum(abs_d),        sum(growth),       max(max_abs), max(excess), -max(hn::Neg(lowest)),
          mantissas(bits_a), mantissas(bits_b), zeros};
}

}  // namespace numcheck::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
