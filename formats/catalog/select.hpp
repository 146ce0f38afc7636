#pragma once

#include "formats/dump/dump.hpp"
#include "numcheck/selection.hpp"

namespace numcheck {

/// Drops the tensors, errors and skipped entries that `selection` leaves out. An unreadable file
/// stays unless it is certain to hold nothing that was asked for.
void apply_selection(Dump& dump, const Selection& selection);

}  // namespace numcheck
