#pragma once

// The auto rule: how large a difference rounding explains. docs/diff.md gives the reasons for it.

#include <array>
#include <cstdint>

#include "numcheck/diff.hpp"

namespace numcheck {

/// Tensors whose errors are alike. Each inherits the errors of the streams before it.
enum class Stream : std::uint8_t { weights, activations, gradients, parameter_gradients };
Stream stream_of(Role role);

/// The relative error that one operation leaves, accumulation included.
double roundoff(Precision precision);

/// One pair, as the rule sees it.
struct Observation {
  Stream stream = Stream::activations;
  Measures error;
  /// The part of error.l2 that no common factor explains.
  double scatter = 0;
  /// Its root mean square over its mean magnitude: 1.25 for normal values, more with outliers.
  double spikiness = 1;
  double roundoff = 0;
  std::uint64_t count = 0;
  bool has_many_zeros = false;
  bool by_statistics = false;
  /// Its rows sum to 1, as after a softmax.
  bool is_distribution = false;
  double rms = 0;
  /// The same tensor's error in the batch before.
  Measures earlier;
  /// How much the tensor itself has grown or shrunk since then, relative to its size.
  double drift = 0;
};

/// What is known of a batch before any of it is judged.
struct BatchContext {
  /// How many activations it has. The fewer, the more layers lie unseen between them.
  std::size_t activations = 0;
  std::size_t gradients = 0;
  bool order_trusted = true;
  bool is_first = true;
  bool has_ceiling = true;
};

/// Judges one rank's tensors in order. An error may be a few times the largest accepted before it.
class RoundingRule {
 public:
  void start_batch(const BatchContext& context);
  [[nodiscard]] Measures allowed(const Observation& seen) const;
  void accept(const Observation& seen);

 private:
  [[nodiscard]] const Measures& level(Stream stream) const {
    return levels_[static_cast<std::size_t>(stream)];
  }

  BatchContext context_;
  std::array<Measures, 4> levels_;
  std::size_t depth_ = 0;
  double last_batch_level_ = 0;
  double coarsest_ = 0;
  double last_absolute_error_ = 0;
  bool saw_gates_ = false;
};

/// The first measure that is over its limit, or Reason::none.
Reason exceeded(const Measures& error, const Measures& allowed);

}  // namespace numcheck
