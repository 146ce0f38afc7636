#include "numcheck/frames.hpp"

#include <functional>

namespace numcheck {
Groups frames_of(const std::vector<Tensor>& tensors) {
  return group_by(
      tensors.size(), [&](std::size_t i) { return tensors[i].frame(); }, GroupOrder::by_last);
}

bool is_inside(std::string_view inner, std::string_view outer) {
  if (inner.size() <= outer.size() || !inner.starts_with(outer)) return false;
  return outer.empty() || inner[outer.size()] == '.' || inner[outer.size()] == '/';
}

}  // namespace numcheck
