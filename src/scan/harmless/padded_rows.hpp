#pragma once

#include <set>

#include "src/scan/harmless/pass_masks.hpp"
#include "src/scan/harmless/readings.hpp"

namespace numcheck {

/// An activation or its gradient, with axes that could count tokens.
bool may_be_padded(const Tensor& tensor);

/// Which rows of the tensors of one pass are padding.
class PaddedRows {
 public:
  PaddedRows(const Run& run, Pass pass, const std::vector<PaddingMask>& masks, bool has_encoder);

  /// Empty if no mask fits it.
  [[nodiscard]] std::vector<Reading> readings_of(const Tensor& tensor) const;

 private:
  /// A mask, and what the other tensors of its pass show of the layouts that it fits.
  struct Mask : PaddingMask {
    /// Some layer is as wide as the mask is long.
    bool is_a_width = false;
    /// Some tensor is [tokens, batch, width], so a flat one may be in that order too.
    bool has_tokens_first = false;
    /// It is an encoder's, and a decoder may have just as many tokens.
    bool has_rival = false;
    /// Of the tensors that are [batch, tokens, width].
    std::set<std::uint64_t> widths;

    [[nodiscard]] bool may_fit_by_chance(const Tensor& tensor, const TokenLayout& layout) const;
  };

  std::vector<Mask> masks_;
  bool has_encoder_;
};

}  // namespace numcheck
