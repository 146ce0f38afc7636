#pragma once

#include <optional>
#include <span>

#include "src/diff/rule/verdicts.hpp"

namespace numcheck {

struct First {
  Divergence divergence;
  bool certain = false;
};

/// Picks the first divergent pair, and says whether its layer's inputs and weights still agreed.
std::optional<First> find_first(std::span<const Pair> pairs, const JudgeOptions& judging);

}  // namespace numcheck
