#pragma once

// One thread's part of scanning a tile, and how the threads' results merge.

#include "src/gpu/encoding.hpp"

namespace numcheck::gpu {

struct Tally {
  std::uint32_t count = 0;
  std::uint32_t first = kNotInTile;

  NUMCHECK_ANYWHERE void add(std::uint32_t index) { merge({1, index}); }
  NUMCHECK_ANYWHERE void merge(const Tally& other) {
    count += other.count;
    first = lesser(first, other.first);
  }
};

struct ScanSums {
  /// Of the finite values less the tile's shift.
  double sum = 0, squares = 0;
  double min = INFINITY, max = -INFINITY, abs_min_nonzero = INFINITY;
  Tally nan, pos_inf, neg_inf, overflow;
  std::uint32_t zero = 0, subnormal = 0, saturated = 0, underflow = 0;

  NUMCHECK_ANYWHERE void merge(const ScanSums& other) {
    sum += other.sum;
    squares += other.squares;
    min = lesser(min, other.min);
    max = greater(max, other.max);
    abs_min_nonzero = lesser(abs_min_nonzero, other.abs_min_nonzero);
    nan.merge(other.nan);
    pos_inf.merge(other.pos_inf);
    neg_inf.merge(other.neg_inf);
    overflow.merge(other.overflow);
    zero += other.zero;
    subnormal += other.subnormal;
    saturated += other.saturated;
    underflow += other.underflow;
  }
};

struct ScanTile {
  using Sums = ScanSums;

  std::uint32_t at;  ///< Where its values start in the batch.
  std::uint32_t count;
  Encoding type;
  /// As in CastLimits, but no more than one past the largest finite magnitude.
  std::uint64_t overflow_from, underflow_up_to;
  /// A value near the data, so that a small spread about a large mean survives squaring.
  double shift;

  [[nodiscard]] NUMCHECK_ANYWHERE Sums share_of(std::uint32_t thread,
                                                const std::byte* batch) const {
    switch (type.size) {
      case 1: return share_as<std::uint8_t>(thread, batch + at);
      case 2: return share_as<std::uint16_t>(thread, batch + at);
      case 4: return share_as<std::uint32_t>(thread, batch + at);
      default: return share_as<std::uint64_t>(thread, batch + at);
    }
  }

 private:
  /// Counts a value that is not ordinary. False if it is NaN or Inf.
  template <class Bits>
  NUMCHECK_ANYWHERE bool count_rare(Element<Bits> element, std::uint32_t index, Sums& sums) const {
    if (!element.is_finite(type)) {
      if (!element.is_inf(type)) {
        sums.nan.add(index);
      } else if (element.is_negative()) {
        sums.neg_inf.add(index);
      } else {
        sums.pos_inf.add(index);
      }
      return false;
    }
    const std::uint64_t magnitude = element.magnitude();
    sums.subnormal += magnitude < type.min_normal ? 1 : 0;
    sums.underflow += magnitude <= underflow_up_to ? 1 : 0;
    sums.saturated += magnitude == type.max_finite && sizeof(Bits) == 1 ? 1 : 0;
    if (magnitude >= overflow_from) sums.overflow.add(index);
    return true;
  }

  template <class Bits>
  NUMCHECK_ANYWHERE Sums share_as(std::uint32_t thread, const std::byte* values) const {
    using Word = typename Element<Bits>::Word;
    using Real = typename Element<Bits>::Real;
    constexpr std::uint32_t kCount = kPackBytes / sizeof(Bits);
    const auto usual_from = static_cast<Word>(greater(type.min_normal, underflow_up_to + 1));
    const auto usual_end = static_cast<Word>(lesser(type.max_finite, overflow_from));
    Real low = INFINITY, high = -INFINITY, least = INFINITY;
    Sums sums;
    for (std::uint32_t first = thread * kCount; first < count; first += kTileThreads * kCount) {
      const auto pack = Pack<Bits, kCount>::at(values, first);
      NUMCHECK_UNROLL
      for (std::uint32_t i = 0; i < kCount; ++i) {
        if (first + i >= count) continue;
        const Element<Bits> element{pack.items[i]};
        const Word magnitude = element.magnitude();
        const bool is_zero = magnitude == 0 && element.is_finite(type);
        const bool is_rare = !is_zero && (magnitude < usual_from || magnitude >= usual_end);
        if (is_rare && !count_rare(element, first + i, sums)) continue;
        const Real value = element.finite_value(type);
        sums.zero += is_zero ? 1 : 0;
        low = lesser(low, value);
        high = greater(high, value);
        least = is_zero ? least : lesser(least, std::abs(value));
        const double deviation = value - shift;
        sums.sum += deviation;
        sums.squares = fma(deviation, deviation, sums.squares);
      }
    }
    sums.min = low;
    sums.max = high;
    sums.abs_min_nonzero = least;
    return sums;
  }
};

}  // namespace numcheck::gpu
