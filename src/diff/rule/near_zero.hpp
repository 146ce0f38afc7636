#pragma once

#include <array>
#include <unordered_map>

#include "src/diff/paired_runs.hpp"
#include "src/diff/rule/observation.hpp"

namespace numcheck {

/// A value that should be zero, such as the gradient of a key's bias, is all rounding error. It is
/// judged against the size of what cancelled to make it, which its batch shows.
class Neighbours {
 public:
  Neighbours(const PairedRuns& runs, std::span<const Pair> pairs,
             std::span<const std::size_t> batch);

  [[nodiscard]] bool is_near_zero(const Pair& pair, Name layer, const Observation& seen,
                                  const Measures& allowed) const;

 private:
  /// Root mean squares, for each stream.
  std::array<double, kStreams> median_ = {};
  std::unordered_map<Name, std::array<double, kStreams>> largest_in_layer_;
};

}  // namespace numcheck
