#pragma once

#include "src/diff/paired_runs.hpp"

namespace numcheck {

/// Whether a tensor is computed from attention's probabilities, or is a gradient through them.
bool follows_softmax(const Tensor& tensor);

/// The size of the attention scores behind a pair, as the queries and keys before it show. Rounding
/// moves a score in proportion to it, and softmax turns that into a relative error. Absent unless
/// the pair follows a softmax, and both were dumped.
std::optional<double> attention_score_size(const PairedRuns& runs, std::span<const Pair> pairs,
                                           std::size_t pair);

}  // namespace numcheck
