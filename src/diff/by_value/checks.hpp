#pragma once

// What samples say of pairs that were made in some other way.

#include <span>

#include "src/diff/align/pairing.hpp"

namespace numcheck {

/// Positions in two runs' tensors.
using Couple = std::pair<std::uint32_t, std::uint32_t>;

/// Between tensors as they are. NaN where a side has no values, and infinite for other sizes.
std::vector<double> distances(const Run& ref, const Run& other, const std::vector<Couple>& couples,
                              int threads);

/// Whether no tensor of these matches is plainly another tensor's partner, and some are alike.
/// Matches without values cannot tell, and pass.
bool values_bear_out(const Run& ref, const Run& other, std::span<const Match> matches,
                     const Pairing& before, const Mapping& mapping, int threads);

/// Cuts pairs that were made by order where one run has a tensor more, and adds an error there.
void stop_at_slip(const Run& ref, const Run& other, Pairing& pairing, int threads);

}  // namespace numcheck
