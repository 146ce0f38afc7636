#pragma once

#include <cstdint>
#include <optional>

#include "numcheck/diff.hpp"

namespace numcheck {

/// Tensors whose errors are alike. Each inherits the errors of the streams before it.
enum class Stream : std::uint8_t { weights, activations, gradients, parameter_gradients };
inline constexpr std::size_t kStreams = 4;

inline Stream stream_of(Role role) {
  if (role == Role::weight) return Stream::weights;
  if (role == Role::grad) return Stream::parameter_gradients;
  return is_gradient(role) ? Stream::gradients : Stream::activations;
}

/// One pair, as the rule sees it.
struct Observation {
  Stream stream = Stream::activations;
  Measures error;
  double scatter = 0;
  /// Its root mean square over its mean magnitude: 1.25 for normal values, more with outliers.
  double spikiness = 1;
  double rms = 0;
  std::uint64_t count = 0;

  /// The errors of the precision that it was computed in, and of the type that it is stored in.
  double roundoff = 0, storage = 0;
  /// The error of the quantized tensors that it is one of, or is computed from.
  double grid = 0;
  /// The relative error that the model is known to make of rounding here.
  double amplified = 0;

  /// It has the many zeros that a ReLU leaves.
  bool is_gated = false;
  bool by_statistics = false;
  /// Its rows sum to 1, as after a softmax.
  bool is_distribution = false;

  /// The same tensor's error in the batch before, and in a second healthy run.
  Measures earlier, healthy;
  /// The largest error among its layer's inputs and weights, if that layer has no parts and they
  /// were dumped.
  std::optional<Measures> given;
  /// How much the tensor itself has grown or shrunk since the batch before, relative to its size.
  double drift = 0;

  [[nodiscard]] bool is_backward() const { return stream >= Stream::gradients; }
};

/// The part of a pair's L2 error that no common factor explains.
inline double scatter_of(const Pair& pair) {
  const double l2 = pair.error->l2, gain = pair.evidence.gain;
  return std::sqrt(std::max(0.0, l2 * l2 - gain * gain));
}

inline Measures larger(const Measures& a, const Measures& b) {
  return {std::max(a.l2, b.l2), std::max(a.l1, b.l1), std::max(a.bias, b.bias),
          std::max(a.peak, b.peak)};
}

inline Measures times(const Measures& measures, double factor) {
  return {measures.l2 * factor, measures.l1 * factor, measures.bias * factor,
          measures.peak * factor};
}

/// The first measure that is over its limit, or Reason::none.
inline Reason exceeded(const Measures& error, const Measures& allowed) {
  if (error.l2 > allowed.l2) return Reason::l2;
  if (error.l1 > allowed.l1) return Reason::l1;
  if (error.bias > allowed.bias) return Reason::bias;
  return error.peak > allowed.peak ? Reason::peak : Reason::none;
}

}  // namespace numcheck
