#pragma once

// The GPU's counterparts of scan_values and compare_values, for float types. They copy the values
// at once, and give the result later.

#include <functional>

#include "src/gpu/batcher.hpp"
#include "src/kernels/differences.hpp"
#include "src/kernels/scan_kernel.hpp"

namespace numcheck::gpu {

void scan_later(Batcher& batcher, Values values, std::size_t count, const CastLimits& limits,
                std::function<void(const PartialStatistics&)> done);

void compare_later(Batcher& batcher, Values ref, Values other, std::size_t count,
                   const CompareOptions& options, std::function<void(const Differences&)> done);

}  // namespace numcheck::gpu
