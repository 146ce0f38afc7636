#pragma once

#include <cstddef>
#include <string_view>
#include <vector>

#include "numcheck/tensor.hpp"

namespace numcheck {

/// One call of one layer, forward or backward, as rising positions in Run::tensors.
using Frame = std::vector<std::size_t>;

/// A run's frames, in the order in which they finish.
class Frames {
 public:
  explicit Frames(const std::vector<Tensor>& tensors);

  [[nodiscard]] const std::vector<Frame>& all() const { return frames_; }
  [[nodiscard]] std::size_t number_of(std::size_t tensor) const { return numbers_[tensor]; }
  [[nodiscard]] const Frame& of(std::size_t tensor) const { return frames_[numbers_[tensor]]; }

 private:
  std::vector<Frame> frames_;
  std::vector<std::size_t> numbers_;
};

/// Whether `inner` names a module within `outer`. The root module's name is empty.
bool is_inside(std::string_view inner, std::string_view outer);

}  // namespace numcheck
