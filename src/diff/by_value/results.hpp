#pragma once

// What a run computes in the end. Nothing after a result can show that it is right.

#include <optional>
#include <vector>

#include "numcheck/run.hpp"

namespace numcheck::by_value {

/// Whether it is a float of the forward pass, as against a weight, a gradient or an index.
bool is_activation(const Tensor& tensor);

/// Whether its name has a number that stands alone, as in "layers.3.out".
bool is_in_block(const Tensor& tensor);

/// Positions in a run's tensors, by the order in which it lists them.
struct Results {
  /// The outputs of its last layer, or only the first if they are many, as with a cache. Then come
  /// the last tensors of a new width, such as logits that something else was dumped after.
  std::vector<std::size_t> main;
  /// Single numbers and integers at its end, such as a loss or the chosen tokens.
  std::vector<std::size_t> minor;
};
Results results_of(const Run& run);

/// The first of the main results. Absent if there is none, or the run's order is unknown.
std::optional<std::size_t> last_result(const Run& run);

}  // namespace numcheck::by_value
