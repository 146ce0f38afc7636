#pragma once

#include "numcheck/scan.hpp"

namespace numcheck {

/// The tensor whose harmless NaN or Inf the culprit's values seem to come from, if there is one.
std::optional<std::size_t> find_leak_source(const ScanReport& report);

}  // namespace numcheck
