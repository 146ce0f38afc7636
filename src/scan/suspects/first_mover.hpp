#pragma once

#include "src/scan/suspects/series.hpp"

namespace numcheck {

/// One tensor's part in a blow-up. The numbers are those of its points.
struct Rise {
  Series series;
  /// Where it probably began, and from where it is surely out of its range.
  std::size_t onset = 0, sure = 0;
  /// Its highest point when the blow-up was noticed.
  std::size_t top = 0;
  /// Its level before.
  double usual = 0;
  /// For how many batches before `onset` its noise could have hidden the rise.
  double doubt = 0;
};

struct BlowUp {
  Rise first;
  /// How many tensors of other names had risen too by the batch in which it was noticed.
  std::size_t followers = 0;
  std::int64_t noticed = 0;
};

/// Of the tensors that have risen by `batch`, the one that began first.
std::optional<BlowUp> find_first_mover(const ScanReport& report, const RunSeries& all,
                                       std::int64_t batch);

}  // namespace numcheck
