#pragma once

#include "numcheck/scan.hpp"

namespace numcheck {

/// Gives the report its culprit, and each rank its part in it. Some tensor must be abnormal.
void name_culprit(ScanReport& report);

}  // namespace numcheck
