#pragma once

#include "numcheck/scan.hpp"

namespace numcheck {

/// The weights that a save or a merge has probably lost, less those that are allowed.
std::vector<Suspect> find_suspects(const ScanReport& report, const ScanOptions& options);

}  // namespace numcheck
