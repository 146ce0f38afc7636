#pragma once

#include <cstddef>

#include "src/kernels/flaws.hpp"

namespace numcheck {

/// Scans `count` values of a real type on the current SIMD target. They need not be aligned.
PartialStatistics scan_values(DType type, const std::byte* values, std::size_t count,
                              const CastLimits& limits = {});

}  // namespace numcheck
