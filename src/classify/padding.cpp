#include "src/classify/padding.hpp"

#include <algorithm>

#include "numcheck/selection.hpp"
#include "src/base/text.hpp"
#include "src/classify/layers.hpp"
#include "src/classify/masks.hpp"

namespace numcheck {
namespace {

/// Attention over the encoder's tokens is a part of the decoder too. BERT's last layer only has
/// that name.
bool belongs_to_decoder(Name name) {
  const std::string text = to_lower(name);
  return contains(text, "decoder") && !contains(text, "encoder") && !contains(text, "cross") &&
         !contains(text, "encdec") && !contains(text, "predictions.decoder") &&
         !contains(text, "lm_head.decoder");
}

/// In C order.
std::vector<double> read_mask_values(const Tensor& mask) {
  const Shape& shape = mask.shape;
  const std::shared_ptr<const Source> source = mask.source();
  const Shape strides = dense_strides(shape, source->storage().order);
  std::vector<double> values(element_count(shape));
  source->open()->read({Shape(shape.size()), shape}, [&](const std::byte* stored) {
    for (std::size_t i = 0; i < values.size(); ++i) {
      const std::size_t place =
          i / shape.back() * strides.front() + i % shape.back() * strides.back();
      values[i] = static_cast<double>(load_value(*mask.dtype, stored, place));
    }
  });
  return values;
}

}  // namespace

std::uint64_t PaddingMask::count_padded() const { return std::ranges::count(*padded, true); }

bool PaddingMask::covers(const Tensor& tensor, bool has_encoder) const {
  return !has_encoder || belongs_to_decoder(name) == belongs_to_decoder(tensor.name);
}

bool names_padding_mask(const Tensor& tensor, const std::string& wanted) {
  const std::string_view name = name_without_hints(tensor);
  if (wanted.empty()) return name.ends_with("attention_mask");
  return name == wanted || glob_matches(wanted, name) ||
         (name.ends_with(wanted) && !is_alphanumeric(name[name.size() - wanted.size() - 1]));
}

std::optional<PaddingMask> read_padding_mask(const Tensor& tensor) {
  const Shape& shape = tensor.shape;
  if (!tensor.has_values() || is_complex(*tensor.dtype) || shape.size() < 2 ||
      element_count(shape) != shape.front() * shape.back() || element_count(shape) == 0)
    return std::nullopt;
  std::vector<double> values;
  try {
    values = read_mask_values(tensor);
  } catch (const Error&) {
    // Nothing is padding then, and the failure is reported where the mask is read as a tensor.
    return std::nullopt;
  }
  const auto hides = [](double value) { return value <= kHighestMask; };
  const bool is_additive = std::ranges::any_of(values, hides);
  // PyTorch's key_padding_mask is true where there is padding.
  const bool real_is_zero = is_additive || contains(tensor.name, "key_padding");
  std::vector<bool> padded;
  for (const double value : values) {
    if (value != 0 && !(is_additive ? hides(value) : value == 1)) return std::nullopt;
    padded.push_back((value == 0) != real_is_zero);
  }
  if (std::ranges::count(padded, false) == 0) return std::nullopt;
  return PaddingMask{tensor.name, shape.front(), shape.back(),
                     std::make_shared<const std::vector<bool>>(std::move(padded))};
}

void add_mask(std::vector<PaddingMask>& masks, const PaddingMask& mask) {
  const auto same_kind = std::ranges::find_if(masks, [&](const PaddingMask& other) {
    return other.sequences == mask.sequences && other.tokens == mask.tokens &&
           belongs_to_decoder(other.name) == belongs_to_decoder(mask.name);
  });
  if (same_kind == masks.end()) return masks.push_back(mask);
  std::vector<bool> both = *mask.padded;
  for (std::size_t row = 0; row < both.size(); ++row)
    both[row] = both[row] && (*same_kind->padded)[row];
  same_kind->padded = std::make_shared<const std::vector<bool>>(std::move(both));
}

bool has_encoder(const Run& run) {
  return std::ranges::any_of(run.tensors,
                             [](const Tensor& tensor) { return contains(tensor.name, "encoder"); });
}

std::vector<TokenLayout> token_layouts(const Shape& shape, const PaddingMask& mask) {
  const std::size_t rank = shape.size();
  std::vector<TokenLayout> layouts;
  const auto add = [&](std::size_t batch_axis, std::size_t token_axis, bool is_usual,
                       std::uint64_t heads = 1) {
    if (std::max(batch_axis, token_axis) >= rank || shape[batch_axis] != mask.sequences * heads ||
        shape[token_axis] != mask.tokens)
      return;
    Shape& strides = layouts.emplace_back(TokenLayout{Shape(rank), is_usual, heads}).strides;
    strides[batch_axis] = mask.tokens;
    strides[token_axis] = 1;
  };
  if (rank == 4) add(0, 2, true);
  add(0, 1, true);
  add(1, 0, rank == 3);
  if (rank > 0 && shape[0] == mask.sequences * mask.tokens)
    layouts.emplace_back(TokenLayout{Shape(rank), rank == 2}).strides[0] = 1;
  for (std::size_t axis = rank == 4 ? 3 : 2; axis < rank; ++axis) add(0, axis, false);
  // [batch * heads, tokens, width], as bmm takes them. A lone sequence may lack its batch axis.
  if ((rank == 3 || (rank == 2 && mask.sequences == 1)) && shape[0] > mask.sequences)
    add(0, 1, false, shape[0] / mask.sequences);
  std::ranges::stable_sort(layouts, std::greater(), &TokenLayout::is_usual);
  return layouts;
}

}  // namespace numcheck
