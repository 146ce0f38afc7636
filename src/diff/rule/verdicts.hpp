#pragma once

#include "src/diff/rule/judge_options.hpp"

namespace numcheck {

/// Gives the pairs their verdicts, anew if they have some. `allowed` is filled in under every rule.
/// Returns the places where the model amplifies rounding.
std::vector<Sensitivity> judge_pairs(const PairedRuns& runs, std::span<Pair> pairs,
                                     const JudgeOptions& options);

}  // namespace numcheck
