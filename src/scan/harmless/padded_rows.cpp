#include "src/scan/harmless/padded_rows.hpp"

#include <algorithm>

#include "src/base/regex.hpp"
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

/// Its channels, heads or patches may be as many as a text has tokens.
bool is_of_another_modality(const Tensor& tensor) {
  static const RE2 kName(
      R"((?i)vision|visual|image|video|pixel|patch_|audio|speech|(^|[./_])(vit|conv(\dd?)?)[./_])");
  return has_match(tensor.name.view(), kName);
}

}  // namespace

bool may_be_padded(const Tensor& tensor) {
  return may_hold_tokens(tensor) && !tensor.shape.empty() && tensor.shape_known &&
         !tensor.in_checkpoint && (tensor.role != Role::none || !names_gradient(tensor.name));
}

PaddedRows::PaddedRows(const Run& run, Pass pass, const std::vector<PaddingMask>& masks,
                       bool has_encoder)
    : has_encoder_(has_encoder) {
  for (const PaddingMask& each : masks) {
    Mask& mask = masks_.emplace_back(Mask{each});
    for (const std::size_t i : pass) {
      const Tensor& tensor = run.tensors[i];
      const Shape& shape = tensor.shape;
      if (shape.size() != 3 || !may_hold_tokens(tensor)) continue;
      const bool is_batch_first = shape[0] == mask.sequences && shape[1] == mask.tokens;
      if (is_batch_first) mask.widths.insert(shape[2]);
      mask.is_a_width |= is_batch_first && shape[2] == mask.tokens;
      mask.has_tokens_first |=
          !is_batch_first && shape[0] == mask.tokens && shape[1] == mask.sequences && shape[1] > 1;
      mask.has_rival |=
          is_batch_first && contains(tensor.name, "decoder") && !mask.covers(tensor, has_encoder);
    }
  }
}

bool PaddedRows::Mask::may_fit_by_chance(const Tensor& tensor, const TokenLayout& layout) const {
  const Shape& shape = tensor.shape;
  const bool is_flat = layout.strides[0] == 1 && shape[0] == padded->size();
  // [batch, heads, 1, width], with as many heads as there have been tokens.
  const bool may_be_decoding = shape.size() == 4 && shape[2] == 1;
  const bool is_in_encoder = contains(tensor.name, "encoder") && !contains(tensor.name, "decoder");
  // The second axis may count channels or heads, unless the last two are a known width, split up.
  const bool may_be_channels = shape.size() >= 4 && layout.strides[1] == 1 &&
                               (shape.size() > 4 || !widths.contains(shape[2] * shape[3]));
  return !layout.is_usual || may_be_decoding || may_be_channels || is_of_another_modality(tensor) ||
         (is_flat && has_tokens_first) || (has_rival && !is_in_encoder);
}

std::vector<Reading> PaddedRows::readings_of(const Tensor& tensor) const {
  std::vector<Reading> readings;
  if (masks_.empty() || !may_be_padded(tensor)) return readings;
  for (const Mask& mask : masks_) {
    if (!mask.covers(tensor, has_encoder_)) continue;
    const bool is_square = is_attention_matrix(tensor, mask, {"att", "score", "prob", "logits"});
    // A padded key spoils its column of the scores, until the mask is applied.
    const bool has_keys = is_attention_matrix(tensor, mask, {"score", "logits"});
    for (const TokenLayout& layout : token_layouts(tensor.shape, mask)) {
      // The last axis is more often a width, which may equal the count of tokens by chance.
      const bool is_last_axis = layout.strides.back() == 1;
      if (is_last_axis && (is_square || (mask.is_a_width && readings.empty()))) continue;
      readings.push_back({mask.padded, layout,
                          is_last_axis || mask.may_fit_by_chance(tensor, layout),
                          has_keys && layout.strides[2] == 1});
    }
  }
  std::ranges::stable_sort(readings, {}, &Reading::is_doubtful);
  return readings;
}

}  // namespace numcheck
