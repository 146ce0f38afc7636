#pragma once

// Which bit patterns of a float type are NaN or Inf, or would be lost in a cast.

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

/// The position of the first of `count` float values that has `flaw`, or kNowhere.
std::uint64_t find_flaw(DType type, const std::byte* values, std::size_t count, Flaw flaw,
                        const CastLimits& limits);

}  // namespace numcheck
