#pragma once

// Inferring how a run computed. A bf16 run that was saved as f32 shows in its unused mantissa bits.

#include <span>

#include "numcheck/diff.hpp"
#include "src/kernels/differences.hpp"

namespace numcheck {

/// What `count` values show. `facing` is the other side of their pair.
TensorPrecision show_precision(DType type, const UsedBits& used, const UsedBits& facing,
                               std::uint64_t count);
TensorPrecision show_precision_of_extremes(DType type, const UsedBits& used);

/// The coarsest precision that a fair share of one side's tensors show.
SidePrecision infer_precision(std::span<const Pair> pairs, TensorPrecision PairEvidence::*side);

}  // namespace numcheck
