#pragma once

#include <vector>

#include "src/diff/rule/measured.hpp"
#include "src/diff/rule/quantization.hpp"
#include "src/diff/rule/rounding.hpp"

namespace numcheck {

/// What is known of the two runs as a whole.
struct JudgeOptions {
  Rule rule = Rule::automatic;
  UsualPrecision usual;
  /// Whether that comes from the values of NEW.
  bool inferred = true;
  std::optional<Quantization> quantization;
  /// Under Rule::noise: for each pair, REF's difference from the second healthy run, or null.
  std::vector<const Pair*> second_run;
  /// Under Rule::measured: the noise, and the precision that it is for.
  std::optional<MeasuredNoise> measured;
  Precision measured_for = Precision::f64;

  [[nodiscard]] const Measures* noise_of(std::size_t pair) const {
    return measured ? measured->of(pair) : nullptr;
  }
  [[nodiscard]] bool is_pinned(std::size_t pair) const {
    return measured && measured->is_pinned(pair);
  }

  /// By the noise where it was measured. That does not cover quantized weights.
  [[nodiscard]] Measures allowed(std::size_t pair, const Observation& seen,
                                 const History& history) const {
    const Measures* noise = noise_of(pair);
    if (noise == nullptr) return allowed_by_rounding(seen, history);
    const Measures limit = allowed_by_noise(seen, *noise, measured_for);
    return seen.grid > 0 ? larger(limit, allowed_by_rounding(seen, history)) : limit;
  }
};

}  // namespace numcheck
