#pragma once

// The measured rule: REF says what rounding does to each of its tensors.

#include <unordered_set>

#include "src/diff/paired_runs.hpp"
#include "src/diff/rule/observation.hpp"

namespace numcheck {

bool is_reference(const Run& run);

class MeasuredNoise {
 public:
  explicit MeasuredNoise(const PairedRuns& runs);

  /// Whether NEW gave the pair's layer all that the reference's pinned runs did.
  [[nodiscard]] bool is_pinned(std::size_t pair) const;
  /// The noise for the way in which NEW ran there: pinned or free. Null if REF lacks it.
  [[nodiscard]] const Measures* of(std::size_t pair) const;

  /// Why the two runs cannot be judged by it, if so.
  [[nodiscard]] std::vector<Diagnostic> faults(std::span<const Pair> pairs) const;

 private:
  /// The innermost layer around a tensor whose output NEW pinned.
  [[nodiscard]] std::string_view pinned_around(std::string_view layer) const;

  const PairedRuns& runs_;
  bool is_pinned_ = false;
  std::unordered_set<std::string_view> pinned_layers_;
  /// Layers within which the reference pinned more than NEW did, as where NEW has fused some.
  std::unordered_set<std::string_view> loose_layers_;
};

/// `precision` is the one for which the noise was measured.
Measures allowed_by_noise(const Observation& seen, const Measures& noise, Precision precision);

}  // namespace numcheck
