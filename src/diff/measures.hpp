#pragma once

// From the kernels' sums to what is kept of a pair.

#include "numcheck/diff.hpp"
#include "src/engine/compare.hpp"

namespace numcheck {

/// What was found in `job`, less the zeros that stand for its rows that are left out.
Differences without_left_out(Differences sums, const CompareJob& job);
Measures measures_of(const Differences& sums);
/// Unknown if either side is all zeros.
double cosine_of(const Differences& sums);
/// Fills in what `sums` say of the evidence. The pair must have its shape.
void take_evidence(const Differences& sums, Pair& pair);

}  // namespace numcheck
