#pragma once

#include <span>

#include "numcheck/diff.hpp"

namespace numcheck {

/// How a run computed: the coarsest precision that a fair share of its tensors show.
SidePrecision infer_precision(std::span<const Pair> pairs, TensorPrecision PairEvidence::*side);

}  // namespace numcheck
