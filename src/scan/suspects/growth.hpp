#pragma once

#include "src/scan/suspects/series.hpp"

namespace numcheck {

/// A steady rise up to a tensor's last point, and where it leads.
struct Growth {
  std::size_t since = 0;  ///< The number of its first point.
  bool is_exponential = false;
  /// What each batch adds to its level if it is exponential, and otherwise to its size.
  double slope = 0;
  DType type = DType::f32;
  /// After its last point, until it passes the largest value of `type`.
  double batches_left = 0;
};

/// Only if the end of `type` is near enough to matter.
std::optional<Growth> find_growth(const Series& series, DType type);

}  // namespace numcheck
