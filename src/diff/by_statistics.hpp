#pragma once

#include "numcheck/diff.hpp"
#include "src/kernels/differences.hpp"

namespace numcheck {

/// Compares what two sets of statistics have in common. That bounds the values' difference from
/// below only. Returns false if they have nothing in common.
bool compare_statistics(const Tensor& ref, const Tensor& other, const CompareOptions& options,
                        Pair& pair);

}  // namespace numcheck
