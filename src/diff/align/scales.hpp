#pragma once

#include <unordered_map>

#include "src/diff/align/pairing.hpp"
#include "src/engine/views.hpp"

namespace numcheck {

/// The factors that a quantized checkpoint keeps beside its weights, such as weight_scale.
class Scales {
 public:
  /// Finds the weights of `side` whose scale has no partner while they face plain floats, and takes
  /// those scales off the unpaired.
  void find(const Run& ref, const Run& other, Side side, Pairing& pairing);

  /// The values that the tensor stands for. Throws Error if its scale cannot be read.
  [[nodiscard]] View view_of(const Tensor& tensor) const;

 private:
  std::unordered_map<TensorId, Tensor, KeyHash> scales_;
};

}  // namespace numcheck
