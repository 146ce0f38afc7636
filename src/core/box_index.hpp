#pragma once

#include "numcheck/shape.hpp"

namespace numcheck {

/// The part that two boxes of one rank share.
std::optional<Box> overlap(const Box& a, const Box& b);

/// Finds the boxes that overlap a given one without looking at the rest.
class BoxIndex {
 public:
  /// They must have one rank.
  explicit BoxIndex(const std::vector<Box>& boxes);

  /// Calls `visit` with the position of each.
  void for_each_overlapping(const Box& box, FunctionRef<void(std::size_t)> visit) const {
    search(0, order_.size(), 0, box, visit);
  }

 private:
  // A binary tree whose node k has the children 2k + 1 and 2k + 2, and spans a range of `order_`.
  void build(std::size_t begin, std::size_t end, std::size_t node, const std::vector<Box>& boxes);
  void search(std::size_t begin, std::size_t end, std::size_t node, const Box& box,
              FunctionRef<void(std::size_t)> visit) const;

  std::vector<std::size_t> order_;
  /// For each node, the least box around all of its boxes.
  std::vector<Box> bounds_;
};

}  // namespace numcheck
