#pragma once

#include <map>
#include <span>

#include "numcheck/diff.hpp"
#include "src/diff/align/pairing.hpp"

namespace numcheck {

/// Gives the report its first divergence, as a position in `pairs`, and says how sure its order is.
/// `pairs` are those of the first of the pairing's matches, or of all.
void name_first_divergence(DiffReport& report, const Pairing& pairing, std::span<const Pair> pairs,
                           const std::map<std::size_t, Diagnostic>& unread);

}  // namespace numcheck
