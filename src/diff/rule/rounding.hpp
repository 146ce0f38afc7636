#pragma once

// The auto rule: how large a difference rounding explains, where it has not been measured.

#include <array>

#include "src/diff/rule/observation.hpp"

namespace numcheck {

/// What is known of a batch before any of it is judged.
struct BatchContext {
  /// How many activations it has. The fewer, the more layers lie unseen between them.
  std::size_t activations = 0;
  std::size_t gradients = 0;
  bool order_trusted = true;
  bool is_first = true;
  /// A second healthy run shows what each layer does, seen or not.
  bool has_second_run = false;
};

/// What one rank's accepted tensors have shown so far.
struct History {
  BatchContext batch;
  /// The largest error of each stream in this batch.
  std::array<Measures, kStreams> levels;
  std::size_t depth = 0;
  /// The level of the batch before, or an error that was found to be amplified rounding.
  double excused = 0;
  /// The coarsest rounding that any tensor has shown.
  double coarsest = 0;
  double last_absolute_error = 0;
  bool saw_gates = false;

  void start_batch(const BatchContext& context);
  void accept(const Observation& seen);
  /// For a tensor that passed only because the model amplifies rounding there.
  void excuse(const Measures& error);

  [[nodiscard]] const Measures& level(Stream stream) const {
    return levels.at(static_cast<std::size_t>(stream));
  }
};

/// A few times the largest error that any one cause leads us to expect.
Measures allowed_by_rounding(const Observation& seen, const History& history);

}  // namespace numcheck
