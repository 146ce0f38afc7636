#pragma once

#include "formats/dump/dump.hpp"

namespace numcheck {

/// Reads each tensor's name, batch, rank, position, layer and role from its path and key, except
/// those that a layout has given.
void assign_names(Dump& dump);

/// Numbers the repeated calls of a layer, and reports tensors that still share one identity.
/// The tensors must be in order.
void assign_calls(Dump& dump);

}  // namespace numcheck
