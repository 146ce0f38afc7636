#include "src/scan/harmless/padded_rows.hpp"

#include <algorithm>

#include "src/base/text.hpp"
#include "src/classify/gradients.hpp"

namespace numcheck {
namespace {

/// [batch, heads, queries, keys], under a name that has one of `words`.
bool is_attention_matrix(const Tensor& tensor, const PaddingMask& mask,
                         std::initializer_list<std::string_view> words) {
  const Shape& shape = tensor.shape;
  if (shape.size() != 4 || shape[2] != mask.tokens || shape[3] != mask.tokens) return false;
  const std::string name = to_lower(tensor.name);
  return std::ranges::any_of(words, [&](std::string_view word) { return contains(name, word); });
}

}  // namespace

bool may_be_padded(const Tensor& tensor) {
  return may_hold_tokens(tensor) && !tensor.shape.empty() && tensor.shape_known &&
         !tensor.in_checkpoint && (tensor.role != Role::none || !names_gradient(tensor.name));
}

PaddedRows::PaddedRows(const Run& run, Pass pass, std::vector<PaddingMask> masks, bool has_encoder)
    : masks_(std::move(masks)), has_encoder_(has_encoder) {
  for (const PaddingMask& mask : masks_) {
    const Shape square = {mask.sequences, mask.tokens, mask.tokens};
    is_a_width_.push_back(std::ranges::any_of(
        pass, [&](std::size_t i) { return run.tensors[i].shape.get() == square; }));
  }
}

std::vector<Reading> PaddedRows::readings_of(const Tensor& tensor) const {
  std::vector<Reading> readings;
  if (masks_.empty() || !may_be_padded(tensor)) return readings;
  for (std::size_t m = 0; m < masks_.size(); ++m) {
    const PaddingMask& mask = masks_[m];
    if (!mask.covers(tensor, has_encoder_)) continue;
    const bool is_square = is_attention_matrix(tensor, mask, {"att", "score", "prob", "logits"});
    // A padded key spoils its column of the scores, until the mask is applied.
    const bool has_keys = is_attention_matrix(tensor, mask, {"score", "logits"});
    for (const TokenLayout& layout : token_layouts(tensor.shape, mask)) {
      // The last axis is more often a width, which may equal the count of tokens by chance.
      const bool is_last_axis = layout.strides.back() == 1;
      if (is_last_axis && (is_square || (is_a_width_[m] && readings.empty()))) continue;
      readings.push_back({mask.padded, layout, !layout.is_usual || is_last_axis,
                          has_keys && layout.strides[2] == 1});
    }
  }
  std::ranges::stable_partition(readings, [](const Reading& each) { return !each.is_doubtful; });
  return readings;
}

}  // namespace numcheck
