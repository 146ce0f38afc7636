#pragma once

#include "src/diff/rule/judge_options.hpp"
#include "src/diff/shards/gather.hpp"

namespace numcheck {

/// Gives the report its divergences, each with its diagnosis and confidence, as positions in the
/// comparison's pairs.
void report_divergences(const PairedRuns& runs, Comparison& comparison, const JudgeOptions& judging,
                        const Shards& shards, const std::optional<MapSize>& map_size,
                        DiffReport& report);

}  // namespace numcheck
