#include "src/diff/by_value/sketch_index.hpp"

#include <algorithm>
#include <bit>

namespace numcheck::by_value {
namespace {

constexpr std::size_t kOrders = 16;
/// So many sketches are looked at on each side of a place in an order.
constexpr std::ptrdiff_t kNeighbours = 8;

std::uint64_t key_of(const Sketch& sketch, std::size_t order) {
  constexpr int kBitsApart = 64 * std::tuple_size_v<Sketch> / kOrders;
  return std::rotl(sketch.at(order % sketch.size()),
                   static_cast<int>(order / sketch.size()) * kBitsApart);
}

}  // namespace

Sketch sketch_of(const Sample& sample) {
  Sketch sketch = {};
  for (std::size_t i = 0; i < kSampleSize; ++i) {
    // The values of a run are often alike, so neighbouring bits come from different runs.
    const std::size_t place = i % kSampleRuns * kRunLength + i / kSampleRuns;
    const float value =
        sample.values[place < sample.values.size() ? place : i % sample.values.size()];
    sketch.at(i / 64) |= std::uint64_t{value > sample.centre} << (i % 64);
  }
  return sketch;
}

SketchIndex::SketchIndex(std::vector<Sketch> sketches)
    : sketches_(std::move(sketches)), orders_(kOrders) {
  for (std::size_t order = 0; order < kOrders; ++order) {
    orders_[order].reserve(sketches_.size());
    for (std::uint32_t i = 0; i < sketches_.size(); ++i)
      orders_[order].emplace_back(key_of(sketches_[i], order), i);
    std::ranges::sort(orders_[order]);
  }
}

std::vector<std::uint32_t> SketchIndex::nearest(const Sketch& sketch) const {
  // Unrelated sketches differ in half of their bits.
  constexpr int kMostDifferent = kSampleSize * 2 / 5;
  std::vector<std::pair<int, std::uint32_t>> found;
  const auto look_at = [&](std::uint32_t i) {
    int different = 0;
    for (std::size_t word = 0; word < sketch.size(); ++word)
      different += std::popcount(sketch.at(word) ^ sketches_[i].at(word));
    if (different <= kMostDifferent) found.emplace_back(different, i);
  };
  if (sketches_.size() <= 4 * kOrders * kNeighbours) {
    for (std::uint32_t i = 0; i < sketches_.size(); ++i) look_at(i);
  } else {
    for (std::size_t order = 0; order < kOrders; ++order) {
      const auto& keys = orders_[order];
      const std::ptrdiff_t place =
          std::ranges::lower_bound(keys, std::pair(key_of(sketch, order), std::uint32_t{0})) -
          keys.begin();
      const std::ptrdiff_t end = std::min(place + kNeighbours, std::ssize(keys));
      for (auto i = std::max<std::ptrdiff_t>(0, place - kNeighbours); i < end; ++i)
        look_at(keys[i].second);
    }
  }
  std::ranges::sort(found);
  found.erase(std::unique(found.begin(), found.end()), found.end());
  std::vector<std::uint32_t> positions;
  for (std::size_t i = 0; i < std::min(found.size(), kCandidates); ++i)
    positions.push_back(found[i].second);
  return positions;
}

}  // namespace numcheck::by_value
