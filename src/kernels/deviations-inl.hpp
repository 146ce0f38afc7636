// Sums and sums of squares of a block of floats.
#if defined(NUMCHECK_DEVIATIONS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef NUMCHECK_DEVIATIONS_INL
#undef NUMCHECK_DEVIATIONS_INL
#else
#define NUMCHECK_DEVIATIONS_INL
#endif

#include <algorithm>
#include <cmath>

#include <hwy/highway.h>

#include "src/kernels/blocks-inl.hpp"
#include "src/kernels/float_lanes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace numcheck::HWY_NAMESPACE {

struct Deviations {
  double sum = 0;
  double squares = 0;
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

/// Sums `value * scale - shift` and its square. `scale` is a power of two.
template <DType Type, bool SkipNonFinite>
HWY_NOINLINE Deviations sum_deviations(const std::byte* block, std::size_t count, double scale,
                                       typename FloatLanes<Type>::Real shift) {
  using Lanes = FloatLanes<Type>;
  using Real = typename Lanes::Real;
  // A float lane takes this many terms before it is emptied into doubles, which keeps its
  // rounding below 1e-6 of the terms' size.
  constexpr std::size_t kTermsPerLane = 16;
  const hn::ScalableTag<Real> d;
  const hn::ScalableTag<double> dd;
  const std::size_t step = hn::Lanes(d) * Lanes::kSize;
  const auto factor = hn::Set(d, static_cast<Real>(scale * Lanes::kWidenFactor));
  const auto minus_shift = hn::Set(d, -shift);
  const auto largest =
      hn::Set(d, SkipNonFinite ? static_cast<Real>(max_finite(Type) / Lanes::kWidenFactor) : 0);

  const auto deviation = [&](const std::byte* at) HWY_ATTR {
    const auto value = Lanes::widen(d, at);
    const auto result = hn::MulAdd(value, factor, minus_shift);
    if constexpr (SkipNonFinite) {
      return hn::IfThenElseZero(Lanes::is_finite(d, value, largest), result);
    } else {
      return result;
    }
  };
  const auto add = [](hn::Vec<decltype(d)> term, auto& sum, auto& squares) HWY_ATTR {
    sum = hn::Add(sum, term);
    squares = hn::MulAdd(term, term, squares);
  };

  auto total = hn::Zero(dd);
  auto total_squares = hn::Zero(dd);
  const std::size_t bytes = count * Lanes::kSize;
  const std::size_t unrolled = bytes - bytes % (4 * step);
  std::size_t done = 0;
  while (done < unrolled) {
    // Four chains of additions, to hide their latency. Vectors cannot be put in arrays on SVE.
    auto sum0 = hn::Zero(d), sum1 = sum0, sum2 = sum0, sum3 = sum0;
    auto squares0 = sum0, squares1 = sum0, squares2 = sum0, squares3 = sum0;
    const std::size_t end = std::min(unrolled, done + kTermsPerLane * 4 * step);
    for (; done < end; done += 4 * step) {
      prefetch_next_block<1>(block, done);
      if (4 * step > 128) prefetch_next_block<1>(block, done + 128);
      add(deviation(block + done), sum0, squares0);
      add(deviation(block + done + step), sum1, squares1);
      add(deviation(block + done + 2 * step), sum2, squares2);
      add(deviation(block + done + 3 * step), sum3, squares3);
    }
    total = add_as_doubles(d, hn::Add(hn::Add(sum0, sum1), hn::Add(sum2, sum3)), total);
    total_squares = add_as_doubles(
        d, hn::Add(hn::Add(squares0, squares1), hn::Add(squares2, squares3)), total_squares);
  }
  if (done < bytes) {
    const PaddedTail<4 * hn::MaxLanes(d) * Lanes::kSize> tail(block + done, bytes - done);
    auto sum = hn::Zero(d);
    auto squares = hn::Zero(d);
    for (std::size_t at = 0; done + at < bytes; at += step) {
      const auto present =
          hn::FirstN(d, std::min(hn::Lanes(d), (bytes - done - at) / Lanes::kSize));
      add(hn::IfThenElseZero(present, deviation(tail.data() + at)), sum, squares);
    }
    total = add_as_doubles(d, sum, total);
    total_squares = add_as_doubles(d, squares, total_squares);
  }
  return {hn::GetLane(hn::SumOfLanes(dd, total)), hn::GetLane(hn::SumOfLanes(dd, total_squares))};
}

}  // namespace numcheck::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
