#pragma once

#include "numcheck/scan.hpp"

namespace numcheck {

/// Compares the ranks' copies of the tensors that the globs match. Adds its errors to the run's.
ReplicaCheck check_replicas(ScanReport& report, const std::vector<std::string>& globs,
                            const Compute& compute);

}  // namespace numcheck
