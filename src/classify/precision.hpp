#pragma once

// What a tensor was computed in. A bf16 run that was saved as f32 shows in its unused mantissa
// bits.

#include <bit>

#include "numcheck/precision.hpp"
#include "numcheck/statistics.hpp"

namespace numcheck {

/// What some values show of the precision that made them.
struct UsedBits {
  /// The union of the mantissas' bits, as a double's.
  std::uint64_t mantissas = 0;
  bool has_fractions = false;

  void add(double value) {
    mantissas |= std::bit_cast<std::uint64_t>(value);
    has_fractions = has_fractions || value != std::trunc(value);
  }
  void merge(const UsedBits& other) {
    mantissas |= other.mantissas;
    has_fractions = has_fractions || other.has_fractions;
  }
};

/// By `count` values. `facing` is the other side of their pair.
TensorPrecision precision_of_values(DType type, const UsedBits& used, const UsedBits& facing,
                                    std::uint64_t count);
/// By the extremes alone, which are values of the tensor too.
TensorPrecision precision_of_statistics(DType type, const Statistics& statistics);

}  // namespace numcheck
