#include "src/core/box_index.hpp"

#include <algorithm>
#include <bit>
#include <numeric>
#include <span>

namespace numcheck {
namespace {

std::uint64_t end_of(const Box& box, std::size_t axis) {
  return box.offset[axis] + box.extent[axis];
}

bool overlaps(const Box& a, const Box& b) {
  for (std::size_t axis = 0; axis < a.offset.size(); ++axis) {
    if (a.offset[axis] >= end_of(b, axis) || b.offset[axis] >= end_of(a, axis)) return false;
  }
  return true;
}

}  // namespace

std::optional<Box> overlap(const Box& a, const Box& b) {
  if (!overlaps(a, b)) return std::nullopt;
  Box both = a;
  for (std::size_t axis = 0; axis < a.offset.size(); ++axis) {
    both.offset[axis] = std::max(a.offset[axis], b.offset[axis]);
    both.extent[axis] = std::min(end_of(a, axis), end_of(b, axis)) - both.offset[axis];
  }
  return both;
}

BoxIndex::BoxIndex(const std::vector<Box>& boxes)
    : order_(boxes.size()), bounds_(2 * std::bit_ceil(boxes.size())) {
  std::iota(order_.begin(), order_.end(), 0);
  if (!boxes.empty()) build(0, boxes.size(), 0, boxes);
}

void BoxIndex::build(std::size_t begin, std::size_t end, std::size_t node,
                     const std::vector<Box>& boxes) {
  const std::span<std::size_t> own = std::span(order_).subspan(begin, end - begin);
  Box& bounds = bounds_[node] = boxes[own.front()];
  if (own.size() == 1) return;
  // They are halved along the axis on which most of them lie side by side.
  std::size_t widest = 0;
  double most = 0;
  for (std::size_t axis = 0; axis < bounds.offset.size(); ++axis) {
    std::uint64_t last = 0;
    double lengths = 0;
    for (const std::size_t i : own) {
      bounds.offset[axis] = std::min(bounds.offset[axis], boxes[i].offset[axis]);
      last = std::max(last, end_of(boxes[i], axis));
      lengths += static_cast<double>(boxes[i].extent[axis]);
    }
    bounds.extent[axis] = last - bounds.offset[axis];
    if (const double spread = static_cast<double>(bounds.extent[axis]) / lengths; spread > most) {
      most = spread;
      widest = axis;
    }
  }
  const std::size_t half = own.size() / 2;
  if (most > 0)
    std::ranges::nth_element(own, own.begin() + half, {},
                             [&](std::size_t i) { return boxes[i].offset[widest]; });
  build(begin, begin + half, 2 * node + 1, boxes);
  build(begin + half, end, 2 * node + 2, boxes);
}

void BoxIndex::search(std::size_t begin, std::size_t end, std::size_t node, const Box& box,
                      FunctionRef<void(std::size_t)> visit) const {
  if (begin == end || !overlaps(box, bounds_[node])) return;
  if (end - begin == 1) return visit(order_[begin]);
  const std::size_t middle = begin + (end - begin) / 2;
  search(begin, middle, 2 * node + 1, box, visit);
  search(middle, end, 2 * node + 2, box, visit);
}

}  // namespace numcheck
