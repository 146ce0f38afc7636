#pragma once

// Which tokens only fill a batch up, and where a tensor keeps them.

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "numcheck/run.hpp"

namespace numcheck {

struct PaddingMask {
  Name name;
  std::uint64_t sequences = 0, tokens = 0;
  /// A flag for each token, sequence by sequence.
  std::shared_ptr<const std::vector<bool>> padded;

  [[nodiscard]] std::uint64_t count_padded() const;
  /// In a model with an encoder, the decoder has tokens and a mask of its own.
  [[nodiscard]] bool covers(const Tensor& tensor, bool has_encoder) const;
};

/// Whether it has the name `wanted`, or the usual one if that is empty.
bool names_padding_mask(const Tensor& tensor, const std::string& wanted);

/// Absent unless it can be read, and is [batch, tokens], perhaps with axes of length 1 between
/// them. It has 1 for a real token and 0 for padding, or else 0 for a real token and a value that
/// hides a score.
std::optional<PaddingMask> read_padding_mask(const Tensor& tensor);

/// Of two masks that fit the same tensors, as for two texts, only what both mark is padding.
void add_mask(std::vector<PaddingMask>& masks, const PaddingMask& mask);

bool has_encoder(const Run& run);

/// Weights and their gradients have none.
inline bool may_hold_tokens(const Tensor& tensor) {
  return tensor.role != Role::weight && tensor.role != Role::grad;
}

/// One way to read a tensor's axes. A value's token is the dot product of its position and
/// `strides`, once its index along the first axis is divided by `heads`.
struct TokenLayout {
  Shape strides;
  /// [batch, heads, tokens, width], [batch, tokens, ...], [tokens, batch, width] or
  /// [batch * tokens, width].
  bool is_usual = false;
  std::uint64_t heads = 1;
};

/// All that fit the shape, the likeliest first.
std::vector<TokenLayout> token_layouts(const Shape& shape, const PaddingMask& mask);

}  // namespace numcheck
