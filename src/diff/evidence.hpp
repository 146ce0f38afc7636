#pragma once

#include <optional>
#include <span>
#include <vector>

#include "src/diff/align/pairing.hpp"
#include "src/engine/compare.hpp"

namespace numcheck {

/// What one side of a pair shows of its precision.
struct TensorPrecision {
  Precision stored = Precision::f64;
  /// Absent if its values are too few or too plain to tell.
  std::optional<Precision> computed;
};

/// All that was measured about a pair. What it means under the rule is decided apart.
struct PairEvidence {
  Match match;
  /// Its verdict is `identical` or `close`, unless it diverges under every rule.
  Pair pair;
  std::optional<Diagnostic> error;
  Role role = Role::none;
  bool holds_floats = false;
  /// Set if the pair has its own tolerance or the rule has one.
  std::optional<bool> within_tolerance;
  Differences differences;
  TensorPrecision ref, other;

  [[nodiscard]] Number rms() const {
    return differences.compared == 0 ? 0 : std::sqrt(differences.aa / differences.compared);
  }
};

/// The two sides as the map and the options make them. Their shapes may differ. Throws Error if
/// the rule does not fit.
CompareJob make_job(const Tensor& ref, const Tensor& other, const MapRule* rule,
                    const DiffOptions& options);

bool can_be_compared(const CompareJob& job);

std::vector<PairEvidence> gather_evidence(const Run& ref, const Run& other,
                                          std::span<const Match> matches,
                                          const DiffOptions& options, const Compute& compute);

Measures measures_of(const Differences& found);

}  // namespace numcheck
