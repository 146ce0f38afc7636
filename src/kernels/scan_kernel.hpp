#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "numcheck/dtype.hpp"
#include "src/kernels/partial_statistics.hpp"

namespace numcheck {

/// The magnitudes that a cast would lose, as bit patterns of the type that is cast from.
struct CastLimits {
  std::uint64_t overflow_from = kNowhere;
  std::uint64_t underflow_up_to = 0;
};

/// No limits if `to` is absent or `from` is not a float type: integers are not what a change of
/// precision casts.
CastLimits cast_limits(DType from, std::optional<DType> to);

/// The finite bit pattern of a float type whose value is nearest to `value`.
std::uint64_t nearest_pattern(DType type, double value);

/// Scans `count` values of a real type on the current SIMD target. They need not be aligned.
PartialStatistics scan_values(DType type, const std::byte* values, std::size_t count,
                              const CastLimits& limits = {});

/// The position of the first of `count` float values that has `flaw`, or kNowhere.
std::uint64_t find_flaw(DType type, const std::byte* values, std::size_t count, Flaw flaw,
                        const CastLimits& limits);

}  // namespace numcheck
