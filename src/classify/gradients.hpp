#pragma once

// Gradients that have no role, since their names do not end as PyTorch's do.

#include <string>
#include <string_view>

namespace numcheck {

/// As "grads/fc.weight", "fc.kernel.grad" and "grad_norm" do.
bool names_gradient(std::string_view name);

/// What a parameter's name and its gradient's have in common: "fc.kernel" for "params/fc.kernel",
/// "grads/fc.kernel" and "fc.kernel.grad".
std::string parameter_in(std::string_view name);

}  // namespace numcheck
