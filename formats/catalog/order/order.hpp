#pragma once

#include <optional>

#include "formats/dump/dump.hpp"

namespace numcheck {

/// Sorts Dump::tensors into execution order by the best evidence, and records in the run which that
/// was. Throws Error if `forced` names evidence that the dump lacks.
void put_in_order(Dump& dump, std::optional<Order> forced);

}  // namespace numcheck
