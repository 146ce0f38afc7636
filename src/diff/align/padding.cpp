#include "src/diff/align/padding.hpp"

#include <algorithm>

#include "numcheck/selection.hpp"
#include "src/base/text.hpp"
#include "src/diff/window.hpp"

namespace numcheck {
namespace {

/// Attention over the encoder's tokens is a part of the decoder too.
bool belongs_to_decoder(Name name) {
  const std::string text = to_lower(name);
  return contains(text, "decoder") && !contains(text, "encoder") && !contains(text, "cross") &&
         !contains(text, "encdec");
}

bool is_named(const Tensor& tensor, const std::string& wanted) {
  const std::string_view name = tensor.name.view().substr(0, tensor.name.size() - tensor.hint_size);
  if (wanted.empty()) return name.ends_with("attention_mask");
  return glob_matches(wanted, name) ||
         (name.ends_with(wanted) && !is_alphanumeric(name[name.size() - wanted.size() - 1]));
}

/// A mask is [batch, tokens], perhaps with axes of length 1 between them. It has 1 for a real token
/// and 0 for padding, or else 0 for a real token and a value that hides a score.
std::optional<RowSet> read_padding(const Tensor& mask) {
  const Shape& shape = mask.shape;
  if (!mask.has_values() || is_complex(*mask.dtype) || shape.size() < 2 ||
      element_count(shape) != shape.front() * shape.back() || element_count(shape) == 0)
    return std::nullopt;
  const Array values = load(view_of(mask), {Shape(shape.size()), shape});
  // PyTorch's key_padding_mask is true where there is padding.
  const bool real_is_zero = (values <= kHighestMask).any() || contains(mask.name, "key_padding");
  const auto is_padded = ((values == 0) != real_is_zero).eval();
  const bool two_kinds =
      (values == 0 || values == 1).all() || (values == 0 || values <= kHighestMask).all();
  if (!two_kinds || is_padded.all()) return std::nullopt;
  return RowSet(is_padded.begin(), is_padded.end());
}

/// For [batch, heads, tokens, ...], [batch, tokens, ...], [tokens, batch, ...] and
/// [batch * tokens, width]. Empty for any other shape.
Shape token_strides(const Shape& shape, std::uint64_t sequences, std::uint64_t tokens) {
  Shape strides(shape.size());
  const auto fits = [&](std::size_t batch_axis, std::size_t token_axis) {
    if (std::max(batch_axis, token_axis) >= shape.size() || shape[batch_axis] != sequences ||
        shape[token_axis] != tokens)
      return false;
    strides[batch_axis] = tokens;
    strides[token_axis] = 1;
    return true;
  };
  if ((shape.size() == 4 && fits(0, 2)) || fits(0, 1) || (shape.size() == 3 && fits(1, 0)))
    return strides;
  return shape.size() == 2 && shape[0] == sequences * tokens ? Shape{1, 0} : Shape{};
}

}  // namespace

void leave_out(CompareJob& job, const std::shared_ptr<const RowSet>& rows, const Shape& strides) {
  job.left_out += element_count(job.ref.shape) / rows->size() * std::ranges::count(*rows, true);
  job.ref = with_rows_zeroed(job.ref, rows, strides);
  job.other = with_rows_zeroed(job.other, rows, strides);
}

void Padding::add_masks(const Run& run, const std::string& name) {
  for (const Tensor& tensor : run.tensors) {
    if (!is_named(tensor, name)) continue;
    std::optional<RowSet> padded;
    try {
      padded = read_padding(tensor);
    } catch (const Error&) {
      // Nothing is left out then, and the mask's own pair reports the failure.
      continue;
    }
    if (!padded) continue;
    has_mask_ = true;
    const Mask mask{tensor.shape[0], tensor.shape.get().back(), belongs_to_decoder(tensor.name),
                    std::make_shared<const RowSet>(std::move(*padded))};
    if (first_mask_.empty() && std::ranges::count(*mask.padded, true) > 0)
      first_mask_ = tensor.name;
    std::vector<Mask>& known = masks_[tensor.pass()];
    const auto same_kind = std::ranges::find_if(known, [&](const Mask& other) {
      return other.sequences == mask.sequences && other.tokens == mask.tokens &&
             other.of_decoder == mask.of_decoder;
    });
    if (same_kind == known.end()) {
      known.push_back(mask);
      continue;
    }
    // Of two masks that fit the same tensors, as for two texts, only what both mark is left out.
    RowSet both = *mask.padded;
    for (std::size_t row = 0; row < both.size(); ++row)
      both[row] = both[row] && (*same_kind->padded)[row];
    same_kind->padded = std::make_shared<const RowSet>(std::move(both));
  }
  has_encoder_ = !first_mask_.empty() && std::ranges::any_of(run.tensors, [](const Tensor& tensor) {
    return contains(tensor.name, "encoder");
  });
}

void Padding::apply(const Tensor& tensor, CompareJob& job) const {
  if (first_mask_.empty() || tensor.role == Role::weight || tensor.role == Role::grad) return;
  auto masks = masks_.find(tensor.pass());
  if (masks == masks_.end()) masks = masks_.find({{}, tensor.rank});
  if (masks == masks_.end()) return;
  for (const Mask& mask : masks->second) {
    const Shape strides = token_strides(job.ref.shape, mask.sequences, mask.tokens);
    if (strides.empty() || (has_encoder_ && mask.of_decoder != belongs_to_decoder(tensor.name)))
      continue;
    const bool is_the_mask =
        contains(tensor.name, "mask") && element_count(job.ref.shape) == mask.padded->size();
    if (!is_the_mask && std::ranges::count(*mask.padded, true) > 0)
      leave_out(job, mask.padded, strides);
    return;
  }
}

}  // namespace numcheck
