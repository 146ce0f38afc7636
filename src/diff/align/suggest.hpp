#pragma once

#include <string>
#include <vector>

#include "src/diff/align/pairing.hpp"

namespace numcheck {

/// The arguments that would pair more of the unpaired tensors, such as "--map" and its value.
std::vector<std::string> suggest_flags(const Run& ref, const Run& other, const Pairing& pairing,
                                       const DiffOptions& options);

}  // namespace numcheck
