#pragma once

// Whether a tensor rose faster than learning explains.

#include "src/scan/suspects/series.hpp"

namespace numcheck {

/// The point from which a rise that has reached point `now` is measured: the first in the last
/// third of the run so far. Healthy growth follows a power of the batch's number, and so gains only
/// a small factor from there, however long the run is.
std::size_t start_of_last_third(const Series& series, std::size_t now);

/// A stretch in which a tensor is far above what it was before.
struct Surge {
  /// Where that first shows, and the point where it is back, or else the number of points.
  std::size_t point = 0, back = 0;
  /// From the level before to its peak.
  double gain = 0;
  /// It counts only if another tensor rose too.
  bool is_slight = false;
};

std::vector<Surge> find_surges(const Series& series);

/// A smaller one that is still going on at the last point.
std::optional<Surge> find_unfinished_surge(const Series& series);

/// Where a loss leaps from its recent range and loses much of what was learnt, even if it stays
/// below where it started: the first time, and the first that is not slight.
std::vector<Surge> find_setbacks(const Series& loss);

}  // namespace numcheck
