#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "src/diff/by_value/constants.hpp"
#include "src/diff/by_value/samples.hpp"

namespace numcheck::by_value {

/// For each value of a sample, whether it lies above the median. Related tensors share most bits.
using Sketch = std::array<std::uint64_t, kSampleSize / 64>;
Sketch sketch_of(const Sample& sample);

/// Finds the sketches that are like a given one, without looking at all. It keeps them sorted by
/// several choices of their bits; in one of those orders, a like sketch is very probably near.
class SketchIndex {
 public:
  explicit SketchIndex(std::vector<Sketch> sketches);

  /// The positions of at most kCandidates, the nearest first.
  [[nodiscard]] std::vector<std::uint32_t> nearest(const Sketch& sketch) const;

 private:
  std::vector<Sketch> sketches_;
  /// Keys with the positions of their sketches.
  std::vector<std::vector<std::pair<std::uint64_t, std::uint32_t>>> orders_;
};

}  // namespace numcheck::by_value
