#pragma once

#include <span>
#include <vector>

#include "src/diff/evidence.hpp"

namespace numcheck {

struct JudgeOptions {
  /// The run whose order the pairs are in, and which of the two it is.
  const Run& lead;
  Side side;
  /// All the matches, of which the pairs that are judged may be only the first.
  std::span<const Match> matches;
  Rule rule;
  Precision compute = Precision::f64;
  Precision weights = Precision::f64;
  bool inferred = true;
  /// Under Rule::noise: for each pair, REF's difference from the second healthy run, or null.
  std::span<const Pair* const> noise;

  [[nodiscard]] const Tensor& tensor_of(std::size_t pair) const {
    return lead.tensors[matches[pair].on(side)];
  }
};

/// Gives the pairs their verdicts, anew if they have some. `allowed` is filled in under every rule.
void judge_pairs(std::span<Pair> pairs, const JudgeOptions& judging);

}  // namespace numcheck
