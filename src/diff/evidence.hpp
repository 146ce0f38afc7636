#pragma once

#include <map>
#include <span>

#include "src/diff/align/jobs.hpp"
#include "src/diff/align/pairing.hpp"

namespace numcheck {

/// Pairs as they were measured. Each is `identical` or `close`, unless it diverges under every
/// rule.
struct Comparison {
  std::vector<Pair> pairs;
  /// For those that could not be read, by their positions.
  std::map<std::size_t, Diagnostic> errors;
};

/// Reads the matches' tensors, and adds a pair to `into` for each.
void compare_matches(const Run& ref, const Run& other, std::span<const Match> matches,
                     const JobMaker& jobs, const Compute& compute, Comparison& into);

}  // namespace numcheck
