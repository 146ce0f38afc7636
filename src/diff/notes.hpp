#pragma once

#include "src/diff/rule/judge_options.hpp"

namespace numcheck {

/// Adds to DiffReport::notes what the user should know besides the verdicts.
void add_notes(DiffReport& report, const DiffOptions& options);

/// States what the rule took for granted. `mask` is the one whose padding was left out, if any.
void add_rule_notes(DiffReport& report, const JudgeOptions& judging, std::span<const Pair> pairs,
                    Name mask);

}  // namespace numcheck
