#pragma once

#include <optional>

#include "src/diff/verdicts.hpp"

namespace numcheck {

struct First {
  Divergence divergence;
  bool certain = false;
};

/// Picks the first divergent pair, and says whether its layer's inputs and weights still agreed.
std::optional<First> find_first(std::span<const Pair> pairs, const Judging& judging);

}  // namespace numcheck
