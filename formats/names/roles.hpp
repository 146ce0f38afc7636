#pragma once

#include <string_view>
#include <vector>

#include "numcheck/tensor.hpp"

namespace numcheck {

struct LayerAndRole {
  Name layer;
  Role role = Role::none;
};

/// Splits each name into layer and role. The names are read together, because "x.output" is the
/// output of x in one dump and a module of x in another.
std::vector<LayerAndRole> read_roles(const std::vector<Name>& names, int threads = 1);

/// Whether an operator only changes a type. Such are how a mixed-precision run is meant to differ
/// from a plain one.
inline bool is_cast_op(std::string_view op) { return op == "cast" || op == "cast_grad"; }

/// Whether `text` is a role's ending and nothing more: "output", "input[0]", "weight.grad".
bool is_bare_role(std::string_view text);

}  // namespace numcheck
