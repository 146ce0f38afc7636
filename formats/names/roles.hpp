#pragma once

#include <string_view>
#include <vector>

#include "numcheck/tensor.hpp"

namespace numcheck {

/// A name's first `layer_size` characters are its layer.
struct LayerAndRole {
  std::size_t layer_size = 0;
  Role role = Role::none;
};

/// Splits each name into layer and role. The names are read together, because "x.output" is the
/// output of x in one dump and a module of x in another.
std::vector<LayerAndRole> read_roles(const std::vector<std::string_view>& names, int threads = 1);

/// Whether `text` is a role's ending and nothing more: "output", "input[0]", "weight.grad".
bool is_bare_role(std::string_view text);

}  // namespace numcheck
