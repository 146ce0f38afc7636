#pragma once

#include "numcheck/scan.hpp"

namespace numcheck {

/// Absent unless the tensor is a weight or a running statistic, and holds NaN or Inf.
std::optional<WeightCause> find_weight_cause(const ScanReport& report, std::size_t tensor);

}  // namespace numcheck
