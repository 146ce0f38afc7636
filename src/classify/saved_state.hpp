#pragma once

// What the things in a checkpoint are, by their names.

#include "numcheck/settings.hpp"
#include "numcheck/tensor.hpp"

namespace numcheck {

/// As in "optimizer/state.3.exp_avg".
bool is_optimizer_state(const Tensor& tensor);

/// Also where it is named after its parameter, as Optax's "opt_state/0/mu/dense/kernel" is.
bool is_optimizer_moment(const Tensor& tensor);

/// The second moment of Adam and its like.
bool is_mean_of_squares(const Tensor& tensor);

/// Adam counts its steps in a float, which soon exceeds every weight.
bool is_step_counter(const Tensor& tensor);

/// An observer's running minimum or maximum, or a best score, that still is the Inf it starts from.
bool is_initial_infinity(const Tensor& tensor, const Statistics& statistics);

/// Either of the last two. Its size says nothing of the model.
inline bool is_bookkeeping(const Tensor& tensor, const Statistics& statistics) {
  return is_step_counter(tensor) || is_initial_infinity(tensor, statistics);
}

}  // namespace numcheck
