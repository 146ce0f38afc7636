#pragma once

#include "numcheck/scan.hpp"

namespace numcheck {

/// At most one suspect: the tensor that moved first in the run's blow-up, or else the one
/// whose steady growth will first take it out of its type's range.
std::vector<Suspect> find_blow_ups(const ScanReport& report);

}  // namespace numcheck
