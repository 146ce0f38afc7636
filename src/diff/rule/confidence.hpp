#pragma once

#include "src/diff/divergences.hpp"
#include "src/diff/paired_runs.hpp"

namespace numcheck {

/// Certain if the user's rule says so, if the noise was measured, if a diagnosis explains the
/// error, or if no rounding could. The entry must have its diagnosis.
Confidence confidence_in(const ErrorEntry& entry, const PairedRuns& runs,
                         std::span<const Pair> pairs, Rule rule);

}  // namespace numcheck
