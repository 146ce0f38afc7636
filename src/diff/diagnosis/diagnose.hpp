#pragma once

// A second look at a divergence. Each kind is claimed only if undoing it leaves no more
// than rounding, since a wrong diagnosis is worse than none.

#include <optional>
#include <vector>

#include "src/diff/evidence.hpp"

namespace numcheck {

struct DivergentPair {
  const CompareJob& job;
  const Pair& pair;
  /// The relative error that rounding would explain here.
  double rounding;
  /// The error that it probably left.
  double noise;
  Precision precision;
  /// The side that holds the other's values rounded to a coarse grid, if one does.
  Side on_grid = Side::none;

  /// Whether a pattern that leaves this error, of `whole`, is all that is wrong.
  [[nodiscard]] bool is_explained(double left, double whole) const {
    return left <= rounding && left <= (left <= noise ? 0.4 : 0.1) * whole;
  }
};

/// Fills in the diagnosis and the worst element's values. Throws Error if reading fails.
void diagnose(const DivergentPair& given, Divergence& divergence);

/// The position of the element that is furthest outside the job's tolerance.
std::optional<std::uint64_t> find_worst_violation(const CompareJob& job);

/// Whether the difference is confined to a small region. Reads the whole pair twice.
std::optional<Diagnosis> find_region(const DivergentPair& given);

/// Scale, offset, transposition or shift, fitted on at most a million elements.
std::vector<Diagnosis> find_patterns(const DivergentPair& given);

/// Whether one side is the other with its values cut off at a bound.
std::optional<Diagnosis> find_clipping(const DivergentPair& given);

/// Whether NEW holds REF's rows, channels or heads in another order.
std::optional<Diagnosis> find_permutation(const DivergentPair& given);

/// For shapes that differ: whether the values are the same but permuted, reshaped or padded.
std::vector<Diagnosis> explain_shapes(const DivergentPair& given);

}  // namespace numcheck
