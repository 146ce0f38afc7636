#pragma once

#include "numcheck/scan.hpp"

namespace numcheck {

/// The tensors that are finite but very probably broken, less those that are allowed.
std::vector<Suspect> find_suspects(const ScanReport& report, const ScanOptions& options);

}  // namespace numcheck
