// Taking NaN, Inf and masks out of a block of both sides, so that the rest can be summed.
#if defined(NUMCHECK_SIEVE_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef NUMCHECK_SIEVE_INL
#undef NUMCHECK_SIEVE_INL
#else
#define NUMCHECK_SIEVE_INL
#endif

#include <array>
#include <cmath>
#include <limits>

#include <hwy/highway.h>

#include "src/kernels/blocks-inl.hpp"
#include "src/kernels/differences.hpp"
#include "src/kernels/float_lanes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace numcheck::HWY_NAMESPACE {

inline constexpr std::size_t kCompareBlock = 4096;

/// The cells that were taken out of a block.
struct SpecialCells {
  std::size_t shared_nans = 0, lone_nans = 0;
  std::uint64_t first_lone_nan = kNowhere;
  /// A mask is one pair of values many times over, so the block's first such pair is only counted.
  std::size_t repeats = 0, first_repeat = 0;
  /// How many of Sieve::other_place there are.
  std::size_t others = 0;

  [[nodiscard]] std::size_t size() const { return shared_nans + lone_nans + repeats + others; }
};

/// `Real` must hold every value of both sides, but for 64-bit integers.
template <class Real>
class Sieve {
 public:
  /// Copies a block, with zeros on both sides wherever either is not finite or may be a mask.
  SpecialCells sift(Values ref, Values other, std::size_t count) {
    const std::size_t lanes = hn::Lanes(D());
    const std::byte* from_a = as_reals(ref, count, a_.data());
    const std::byte* from_b = as_reals(other, count, b_.data());
    const D d;
    const auto highest = hn::Set(d, static_cast<Real>(highest_mask(ref.type, other.type)));
    const auto infinity = hn::Set(d, std::numeric_limits<Real>::infinity());
    // Large integers that differ can widen to one value.
    const bool finds_repeats = is_float(ref.type) && is_float(other.type);
    auto repeat_a = hn::Zero(d), repeat_b = hn::Zero(d);
    SpecialCells special;
    for (std::size_t at = 0; at < count; at += lanes) {
      prefetch_ahead(from_a + at * sizeof(Real));
      prefetch_ahead(from_b + at * sizeof(Real));
      const auto a = load_lanes(d, from_a + at * sizeof(Real));
      const auto b = load_lanes(d, from_b + at * sizeof(Real));
      const auto usual = hn::And(hn::Gt(hn::Min(a, b), highest), hn::Lt(hn::Add(a, b), infinity));
      hn::StoreU(hn::IfThenElseZero(usual, a), d, &a_[at]);
      hn::StoreU(hn::IfThenElseZero(usual, b), d, &b_[at]);
      if (hn::AllTrue(d, usual)) continue;

      const auto nan_a = hn::IsNaN(a), nan_b = hn::IsNaN(b);
      const auto lone = hn::Xor(nan_a, nan_b);
      if (special.lone_nans == 0 && !hn::AllFalse(d, lone))
        special.first_lone_nan = at + static_cast<std::size_t>(hn::FindFirstTrue(d, lone));
      special.lone_nans += hn::CountTrue(d, lone);
      special.shared_nans += hn::CountTrue(d, hn::And(nan_a, nan_b));

      auto rest = hn::Not(hn::Or(usual, hn::Or(nan_a, nan_b)));
      if (hn::AllFalse(d, rest)) continue;
      if (special.repeats == 0 && finds_repeats) {
        const auto lane = static_cast<std::size_t>(hn::FindFirstTrue(d, rest));
        special.first_repeat = at + lane;
        repeat_a = spread_lane(a, lane);
        repeat_b = spread_lane(b, lane);
      }
      const auto same = hn::And(rest, hn::And(hn::Eq(a, repeat_a), hn::Eq(b, repeat_b)));
      special.repeats += hn::CountTrue(d, same);
      rest = hn::AndNot(same, rest);
      if (hn::AllFalse(d, rest)) continue;
      special.others += hn::CompressStore(hn::Iota(d, static_cast<Real>(at)), rest, d,
                                          &other_places_[special.others]);
    }
    return special;
  }

  [[nodiscard]] Values ref() const { return {kType, bytes_of(a_.data())}; }
  [[nodiscard]] Values other() const { return {kType, bytes_of(b_.data())}; }
  [[nodiscard]] std::size_t other_place(std::size_t i) const {
    return static_cast<std::size_t>(other_places_[i]);
  }

 private:
  using D = hn::ScalableTag<Real>;
  static constexpr DType kType = sizeof(Real) == 4 ? DType::f32 : DType::f64;
  static constexpr std::size_t kMostLanes = hn::MaxLanes(D());

  static const std::byte* bytes_of(const Real* values) {
    return reinterpret_cast<const std::byte*>(values);
  }

  static hn::Vec<D> spread_lane(hn::Vec<D> v, std::size_t lane) {
    std::array<Real, kMostLanes> lanes;
    hn::StoreU(v, D(), lanes.data());
    return hn::Set(D(), lanes[lane]);
  }

  /// The values as whole vectors, padded with zeros.
  static const std::byte* as_reals(Values values, std::size_t count, Real* room) {
    if (values.type == kType && count % hn::Lanes(D()) == 0) return values.bytes;
    if (values.type == kType) {
      std::memcpy(room, values.bytes, count * sizeof(Real));
    } else if constexpr (kType == DType::f64) {
      widen(values, count, room);
    } else if (values.type == DType::f16) {
      widen_halves<DType::f16>(values.bytes, count, room);
    } else {
      widen_halves<DType::bf16>(values.bytes, count, room);
    }
    std::fill_n(room + count, kMostLanes, Real{0});
    return bytes_of(room);
  }

  template <DType Type>
  static void widen_halves(const std::byte* halves, std::size_t count, float* into) {
    const hn::ScalableTag<float> d;
    const std::size_t lanes = hn::Lanes(d);
    const auto put = [&](const std::byte* from, std::size_t at) HWY_ATTR {
      auto v = FloatLanes<Type>::widen(d, from);
      if constexpr (Type == DType::f16) {
        // Without F16C, Inf widens to 65536 and NaN to something above.
        const auto infinity = hn::Set(d, INFINITY), beyond = hn::Set(d, 65536.0F);
        const auto size = hn::Abs(v);
        v = hn::IfThenElse(hn::Eq(size, beyond), hn::Mul(v, infinity), v);
        v = hn::IfThenElse(hn::And(hn::Gt(size, beyond), hn::Lt(size, infinity)), hn::Set(d, NAN),
                           v);
      }
      hn::StoreU(v, d, into + at);
    };
    std::size_t done = 0;
    for (; done + lanes <= count; done += lanes) {
      prefetch_ahead(halves + 2 * done);
      put(halves + 2 * done, done);
    }
    if (done < count)
      put(PaddedTail<2 * hn::MaxLanes(hn::ScalableTag<float>())>(halves + 2 * done,
                                                                 2 * (count - done))
              .data(),
          done);
  }

  /// Whole vectors are stored, also at the end.
  using Room = std::array<Real, kCompareBlock + kMostLanes>;
  alignas(64) Room a_;
  alignas(64) Room b_;
  Room other_places_;
};

}  // namespace numcheck::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
