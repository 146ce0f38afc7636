#pragma once

#include <optional>

namespace numcheck {

/// Four views of the difference d = new - ref, each relative to the size of ref.
struct Measures {
  double l2 = 0;    ///< |d| / |ref| in the L2 norm.
  double l1 = 0;    ///< The same in the L1 norm, which a few huge values do not dominate.
  double bias = 0;  ///< How far the mean magnitude has moved.
  double peak = 0;  ///< The worst element beyond a sixteenth of its own size, over the RMS.
};

/// The largest errors that rounding alone gave a tensor, when its model was run to measure them.
/// All but `l2` may be NaN, for not measured.
struct Noise {
  /// With errors passing from layer to layer, and with each layer given the reference's inputs.
  std::optional<Measures> free, pinned;
};

}  // namespace numcheck
