#pragma once

#include "numcheck/tensor.hpp"
#include "src/base/groups.hpp"

namespace numcheck {

/// One call of one layer, forward or backward, as rising positions in Run::tensors.
using Frame = std::vector<std::size_t>;

/// A run's frames, in the order in which they finish.
Groups frames_of(const std::vector<Tensor>& tensors);

/// Whether `inner` names a module within `outer`. The root module's name is empty.
bool is_inside(std::string_view inner, std::string_view outer);

}  // namespace numcheck
