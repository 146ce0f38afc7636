#pragma once

#include "src/scan/harmless/unused_values.hpp"

namespace numcheck {

/// Measures and checks the run's tensors, and allows what is harmless. Returns how many belong in
/// the report, which under `fail_fast` may be fewer than were read.
std::size_t read_tensors(ScanReport& report, const ScanOptions& options, const Compute& compute,
                         UnusedValues& unused);

}  // namespace numcheck
