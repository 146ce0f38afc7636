#pragma once

// Of the pairs that diverged, those at which an error enters rather than being passed on.

#include <map>
#include <span>

#include "numcheck/diff.hpp"
#include "src/diff/align/pairing.hpp"

namespace numcheck {

/// A pair at which an error enters.
struct ErrorEntry {
  Divergence divergence;
  /// What rounding and the errors before it would explain, if it has an error that was measured.
  std::optional<Measures> explained;
};

/// In order, with positions in `pairs`. It also tells the report how sure that order is. `pairs`
/// are those of the first of the pairing's matches, or of all.
std::vector<ErrorEntry> find_entries(DiffReport& report, const Pairing& pairing,
                                     std::span<const Pair> pairs,
                                     const std::map<std::size_t, Diagnostic>& unread);

}  // namespace numcheck
