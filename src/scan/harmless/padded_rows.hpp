#pragma once

#include "src/scan/harmless/pass_masks.hpp"
#include "src/scan/harmless/readings.hpp"

namespace numcheck {

/// An activation or its gradient, with axes that could count tokens.
bool may_be_padded(const Tensor& tensor);

/// Which rows of the tensors of one pass are padding.
class PaddedRows {
 public:
  PaddedRows(const Run& run, Pass pass, std::vector<PaddingMask> masks, bool has_encoder);

  /// Empty if no mask fits it.
  [[nodiscard]] std::vector<Reading> readings_of(const Tensor& tensor) const;

 private:
  std::vector<PaddingMask> masks_;
  /// For each mask, whether some layer is as wide as it is long.
  std::vector<bool> is_a_width_;
  bool has_encoder_;
};

}  // namespace numcheck
