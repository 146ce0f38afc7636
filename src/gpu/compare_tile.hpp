#pragma once

// One thread's part of comparing a tile, and how the threads' results merge.

#include "src/gpu/encoding.hpp"

namespace numcheck::gpu {

/// As in Differences, but nothing is taken for a mask.
struct CompareSums {
  double aa = 0, bb = 0, dd = 0, ad = 0, abs_a = 0, abs_d = 0, growth = 0;
  double max_abs = 0, excess = 0;
  /// The least finite value of either side, which tells whether there may be masks.
  double lowest = 0;
  std::uint64_t ref_mantissas = 0, other_mantissas = 0;
  std::uint32_t compared = 0, ref_zeros = 0, shared_nans = 0, mismatches = 0;
  std::uint32_t worst = kNotInTile, first_mismatch = kNotInTile;
  bool violates_tolerance = false, ref_has_fractions = false, other_has_fractions = false;

  NUMCHECK_ANYWHERE void merge(const CompareSums& other) {
    aa += other.aa;
    bb += other.bb;
    dd += other.dd;
    ad += other.ad;
    abs_a += other.abs_a;
    abs_d += other.abs_d;
    growth += other.growth;
    if (other.max_abs > max_abs || (other.max_abs == max_abs && other.worst < worst)) {
      worst = other.worst;
    }
    max_abs = greater(max_abs, other.max_abs);
    excess = greater(excess, other.excess);
    lowest = lesser(lowest, other.lowest);
    ref_mantissas |= other.ref_mantissas;
    other_mantissas |= other.other_mantissas;
    compared += other.compared;
    ref_zeros += other.ref_zeros;
    shared_nans += other.shared_nans;
    mismatches += other.mismatches;
    first_mismatch = lesser(first_mismatch, other.first_mismatch);
    violates_tolerance |= other.violates_tolerance;
    ref_has_fractions |= other.ref_has_fractions;
    other_has_fractions |= other.other_has_fractions;
  }
};

struct CompareTile {
  using Sums = CompareSums;

  std::uint32_t ref_at, other_at;  ///< Where their values start in the batch.
  std::uint32_t count;
  Encoding ref_type, other_type;
  double scale, own_share;
  double rtol, atol;  ///< Without a tolerance, atol is Inf.

  [[nodiscard]] NUMCHECK_ANYWHERE Sums share_of(std::uint32_t thread,
                                                const std::byte* batch) const {
    switch (ref_type.size) {
      case 1: return share_against<std::uint8_t>(thread, batch);
      case 2: return share_against<std::uint16_t>(thread, batch);
      case 4: return share_against<std::uint32_t>(thread, batch);
      default: return share_against<std::uint64_t>(thread, batch);
    }
  }

 private:
  static NUMCHECK_ANYWHERE bool is_finite(double value) { return std::abs(value) < INFINITY; }

  NUMCHECK_ANYWHERE void add(double a, double unscaled, std::uint32_t index, Sums& sums) const {
    const double b = unscaled * scale;
    if (is_finite(a)) sums.lowest = lesser(sums.lowest, a);
    if (is_finite(unscaled)) sums.lowest = lesser(sums.lowest, unscaled);
    if (!is_finite(a) || !is_finite(b)) {
      const bool both_nan = std::isnan(a) && std::isnan(b);
      sums.shared_nans += both_nan ? 1 : 0;
      if (both_nan || a == b) return;
      ++sums.mismatches;
      sums.first_mismatch = lesser(sums.first_mismatch, index);
      return;
    }
    const double d = b - a;
    const double size = std::abs(d);
    ++sums.compared;
    sums.ref_zeros += a == 0 ? 1 : 0;
    sums.aa = fma(a, a, sums.aa);
    sums.bb = fma(b, b, sums.bb);
    sums.dd = fma(d, d, sums.dd);
    sums.ad = fma(a, d, sums.ad);
    sums.abs_a += std::abs(a);
    sums.abs_d += size;
    sums.growth += std::abs(b) - std::abs(a);
    sums.excess = greater(sums.excess, fma(-own_share, std::abs(a), size));
    if (size > sums.max_abs) {
      sums.max_abs = size;
      sums.worst = index;
    }
    sums.violates_tolerance |= size > atol + rtol * std::abs(a);
    sums.ref_mantissas |= same_bits<std::uint64_t>(a);
    sums.other_mantissas |= same_bits<std::uint64_t>(unscaled);
    if (sums.ref_has_fractions && sums.other_has_fractions) return;
    sums.ref_has_fractions |= a != trunc(a);
    sums.other_has_fractions |= unscaled != trunc(unscaled);
  }

  template <class A>
  NUMCHECK_ANYWHERE Sums share_against(std::uint32_t thread, const std::byte* batch) const {
    switch (other_type.size) {
      case 1: return share_as<A, std::uint8_t>(thread, batch);
      case 2: return share_as<A, std::uint16_t>(thread, batch);
      case 4: return share_as<A, std::uint32_t>(thread, batch);
      default: return share_as<A, std::uint64_t>(thread, batch);
    }
  }

  template <class A, class B>
  NUMCHECK_ANYWHERE Sums share_as(std::uint32_t thread, const std::byte* batch) const {
    constexpr std::uint32_t kCount = sizeof(A) == 8 || sizeof(B) == 8 ? 2 : 4;
    Sums sums;
    for (std::uint32_t first = thread * kCount; first < count; first += kTileThreads * kCount) {
      const auto a = Pack<A, kCount>::at(batch + ref_at, first);
      const auto b = Pack<B, kCount>::at(batch + other_at, first);
      NUMCHECK_UNROLL
      for (std::uint32_t i = 0; i < kCount; ++i) {
        if (first + i >= count) continue;
        add(Element<A>{a.items[i]}.value(ref_type), Element<B>{b.items[i]}.value(other_type),
            first + i, sums);
      }
    }
    return sums;
  }
};

}  // namespace numcheck::gpu
