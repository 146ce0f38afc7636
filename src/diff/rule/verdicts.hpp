#pragma once

#include <span>
#include <vector>

#include "src/diff/evidence.hpp"

namespace numcheck {

struct JudgeOptions {
  /// The run whose order the pairs are in, and which side of a Match points into it.
  const Run& lead;
  std::size_t Match::*side;
  /// All the matches, of which the pairs that are judged may be only the first.
  std::span<const Match> matches;
  Rule rule;
  Precision compute;
  Precision weights;
  bool inferred = true;
  /// Under Rule::noise: for each pair, REF's difference from the second healthy run, or null.
  std::span<const PairEvidence* const> noise;

  [[nodiscard]] const Tensor& tensor_of(const Match& match) const {
    return lead.tensors[match.*side];
  }
};

/// The pairs with their verdicts. `allowed` is filled in under every rule.
std::vector<Pair> judge_pairs(std::span<const PairEvidence> pairs, const JudgeOptions& judging);

}  // namespace numcheck
