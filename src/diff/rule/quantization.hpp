#pragma once

#include <unordered_map>

#include "src/diff/paired_runs.hpp"

namespace numcheck {

/// What a run computes in and keeps its weights in, apart from any quantization.
struct UsualPrecision {
  Precision compute = Precision::f64, weights = Precision::f64;

  [[nodiscard]] Precision of(Role role) const {
    return role == Role::weight ? std::max(compute, weights) : compute;
  }
};

/// A coarser precision that every block of a run uses for some of its tensors, such as int8 weights
/// or an fp8 cache. The same in a single place is a bug, and is not found here.
struct Quantization {
  Precision precision = Precision::int8;
  /// The error that it typically gives a tensor.
  double error = 0;
  /// That of each weight that has it. Empty if the user gave the precision.
  std::unordered_map<Name, double> weights;
  /// Where it was seen first. Empty if it was given.
  Name example;
  Side side = Side::other;

  /// The error that it explains in a pair.
  [[nodiscard]] double error_in(const Pair& pair, Name name) const;
};

/// Looks at the values of pairs that diverged, and of their like in the other blocks.
std::optional<Quantization> infer_quantization(const PairedRuns& runs, std::span<const Pair> pairs,
                                               UsualPrecision usual);

/// Which side holds the other's values rounded to a coarse grid, if one does.
Side side_on_grid(const PairedRuns& runs, std::span<const Pair> pairs, std::size_t pair,
                  UsualPrecision usual);

}  // namespace numcheck
