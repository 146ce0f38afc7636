#include "numcheck/frames.hpp"

#include <functional>
#include <unordered_map>

namespace numcheck {
namespace {

struct FrameHash {
  std::size_t operator()(const Tensor* tensor) const {
    return std::hash<std::string>()(tensor->layer) +
           static_cast<std::size_t>(tensor->batch.value_or(0)) * 1000003 +
           static_cast<std::size_t>(tensor->rank.value_or(0)) * 10007 + tensor->call;
  }
};

struct SameFrame {
  bool operator()(const Tensor* a, const Tensor* b) const {
    return a->shares_pass_with(*b) && a->call == b->call && a->layer == b->layer &&
           is_gradient(a->role) == is_gradient(b->role);
  }
};

}  // namespace

Frames::Frames(const std::vector<Tensor>& tensors) : numbers_(tensors.size()) {
  // Going backwards meets each frame first at its last tensor.
  std::unordered_map<const Tensor*, std::size_t, FrameHash, SameFrame> from_the_end(tensors.size());
  for (std::size_t i = tensors.size(); i-- > 0;) {
    numbers_[i] = from_the_end.try_emplace(&tensors[i], from_the_end.size()).first->second;
  }
  frames_.resize(from_the_end.size());
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    numbers_[i] = frames_.size() - 1 - numbers_[i];
    frames_[numbers_[i]].push_back(i);
  }
}

bool is_inside(std::string_view inner, std::string_view outer) {
  if (inner.size() <= outer.size() || !inner.starts_with(outer)) return false;
  return outer.empty() || inner[outer.size()] == '.' || inner[outer.size()] == '/';
}

}  // namespace numcheck
