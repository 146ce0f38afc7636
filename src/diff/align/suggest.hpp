#pragma once

#include <string>
#include <vector>

#include "src/diff/align/pairing.hpp"

namespace numcheck {

PairingHint suggest_pairing(const Run& ref, const Run& other, const Pairing& pairing,
                            const DiffOptions& options);

}  // namespace numcheck
