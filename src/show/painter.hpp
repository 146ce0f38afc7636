#pragma once

#include <mutex>

#include "numcheck/portrait.hpp"
#include "src/engine/compare.hpp"

namespace numcheck {

/// Builds a portrait from boxes that may come in any order and from any thread.
class Painter {
 public:
  /// Gives `count` of a box's stored values, from the `first`.
  using Fill = FunctionRef<void(std::uint64_t first, std::size_t count, double* into)>;

  Painter(const Shape& shape, std::size_t components, MapSize most);

  void add(const Box& box, const AxisOrder& order, Fill fill);
  Portrait take() { return std::move(portrait_); }

 private:
  class BoxPainter;

  Portrait portrait_;
  std::size_t components_;
  std::mutex mutex_;
};

/// Of NEW less REF, in which a disagreement about NaN or Inf is bad. Throws Error.
Portrait portray_difference(const CompareJob& job, MapSize most);

}  // namespace numcheck
