#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "numcheck/dtype.hpp"
#include "numcheck/statistics.hpp"

namespace numcheck {

/// Count, mean and summed squared deviations, merged pairwise (Chan, Golub and LeVeque). The mean
/// is kept as an offset from a value near the data, so that a small spread about a large mean
/// survives.
template <class Real>
struct Moments {
  std::uint64_t count = 0;
  Real origin = 0;
  Real offset = 0;
  Real m2 = 0;

  template <class Other>
  void merge(const Moments<Other>& other) {
    if (other.count == 0) return;
    if (count == 0) {
      *this = {other.count, other.origin, other.offset, other.m2};
      return;
    }
    const Real step = (other.origin - origin) + (other.offset - offset);
    const Real share = static_cast<Real>(other.count) / static_cast<Real>(count + other.count);
    m2 += other.m2 + step * step * share * static_cast<Real>(count);
    offset += step * share;
    count += other.count;
  }
};

/// The partial result of a scan, over any number of values.
struct PartialStatistics {
  std::uint64_t count = 0, nan = 0, pos_inf = 0, neg_inf = 0, zero = 0, subnormal = 0;
  std::uint64_t saturated = 0, overflow = 0, underflow = 0;
  Number min = INFINITY, max = -INFINITY, abs_min_nonzero = INFINITY;
  Moments<Number> moments;
  FirstPositions first;

  /// Both sides must count `first` from the same element.
  void merge(const PartialStatistics& other) {
    count += other.count;
    nan += other.nan;
    pos_inf += other.pos_inf;
    neg_inf += other.neg_inf;
    zero += other.zero;
    subnormal += other.subnormal;
    saturated += other.saturated;
    overflow += other.overflow;
    underflow += other.underflow;
    min = std::min(min, other.min);
    max = std::max(max, other.max);
    abs_min_nonzero = std::min(abs_min_nonzero, other.abs_min_nonzero);
    moments.merge(other.moments);
    for (const Flaw flaw : FirstPositions::kLocated) {
      first[flaw] = std::min(first[flaw], other.first[flaw]);
    }
  }
};

}  // namespace numcheck
