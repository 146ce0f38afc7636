// The integer scan: plain loops, which the compiler vectorises for each target.
#if defined(NUMCHECK_SCAN_INTEGERS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef NUMCHECK_SCAN_INTEGERS_INL
#undef NUMCHECK_SCAN_INTEGERS_INL
#else
#define NUMCHECK_SCAN_INTEGERS_INL
#endif

#include <algorithm>
#include <cstring>
#include <limits>
#include <type_traits>

#include <hwy/highway.h>

#include "src/kernels/partial_statistics.hpp"

HWY_BEFORE_NAMESPACE();
namespace numcheck::HWY_NAMESPACE {

template <class T, bool IsBool>
HWY_INLINE T load_integer(const std::byte* values, std::size_t index) {
  T value;
  std::memcpy(&value, values + index * sizeof(T), sizeof(T));
  return IsBool ? std::min(value, T{1}) : value;
}

/// Works on distances from the block's least value, which are exact even for 64-bit integers.
template <class T, bool IsBool>
HWY_INLINE Moments<Number> integer_moments(const std::byte* block, std::size_t count, T low) {
  using Unsigned = std::make_unsigned_t<T>;
  const auto distance = [&](std::size_t i) HWY_ATTR {
    return static_cast<Unsigned>(static_cast<Unsigned>(load_integer<T, IsBool>(block, i)) -
                                 static_cast<Unsigned>(low));
  };
  const auto n = static_cast<Number>(count);
  if constexpr (sizeof(T) <= 2) {
    std::uint32_t sum = 0;
    std::conditional_t<sizeof(T) == 1, std::uint32_t, std::uint64_t> squares = 0;
    for (std::size_t i = 0; i < count; ++i) {
      const std::uint32_t term = distance(i);
      const std::uint32_t square = term * term;
      sum += term;
      squares += square;
    }
    return {count, static_cast<Number>(low), sum / n, (n * squares - Number{1} * sum * sum) / n};
  } else {
    double sum = 0;
#pragma omp simd reduction(+ : sum)
    for (std::size_t i = 0; i < count; ++i) sum += static_cast<double>(distance(i));
    const double mean = sum / static_cast<double>(count);
    double m2 = 0;
#pragma omp simd reduction(+ : m2)
    for (std::size_t i = 0; i < count; ++i) {
      const double deviation = static_cast<double>(distance(i)) - mean;
      m2 += deviation * deviation;
    }
    return {count, static_cast<Number>(low), mean, m2};
  }
}

template <class T, bool IsBool = false>
PartialStatistics scan_integers(const std::byte* values, std::size_t count) {
  using Unsigned = std::make_unsigned_t<T>;
  // Small enough that the sums above cannot overflow.
  constexpr std::size_t kBlock = 16384 / sizeof(T);
  PartialStatistics stats;
  stats.count = count;
  for (std::size_t done = 0; done < count; done += kBlock) {
    const std::byte* block = values + done * sizeof(T);
    const std::size_t size = std::min(kBlock, count - done);
    T low = std::numeric_limits<T>::max();
    T high = std::numeric_limits<T>::min();
    // One less than the magnitude, so that zero wraps around to the top.
    Unsigned least_rank = std::numeric_limits<Unsigned>::max();
    std::uint16_t zeros = 0;
    for (std::size_t i = 0; i < size; ++i) {
      const T value = load_integer<T, IsBool>(block, i);
      const auto bits = static_cast<Unsigned>(value);
      const auto rank = static_cast<Unsigned>(value > 0 ? bits - 1 : ~bits);
      low = std::min(low, value);
      high = std::max(high, value);
      least_rank = std::min(least_rank, rank);
      zeros += value == 0 ? 1 : 0;
    }
    stats.zero += zeros;
    stats.min = std::min<Number>(stats.min, low);
    stats.max = std::max<Number>(stats.max, high);
    if (zeros < size)
      stats.abs_min_nonzero = std::min(stats.abs_min_nonzero, Number{1} + least_rank);
    stats.moments.merge(integer_moments<T, IsBool>(block, size, low));
  }
  return stats;
}

}  // namespace numcheck::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
