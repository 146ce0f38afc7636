#include "src/diff/align/padding.hpp"

#include <algorithm>

#include "src/base/text.hpp"

namespace numcheck {

void leave_out(CompareJob& job, const std::shared_ptr<const RowSet>& rows, const Shape& strides) {
  job.left_out += element_count(job.ref.shape) / rows->size() * std::ranges::count(*rows, true);
  job.ref = with_rows_zeroed(job.ref, rows, strides);
  job.other = with_rows_zeroed(job.other, rows, strides);
}

void Padding::add_masks(const Run& run, const std::string& name) {
  for (const Tensor& tensor : run.tensors) {
    if (!names_padding_mask(tensor, name)) continue;
    const std::optional<PaddingMask> mask = read_padding_mask(tensor);
    if (!mask) continue;
    has_mask_ = true;
    if (first_mask_.empty() && mask->count_padded() > 0) first_mask_ = tensor.name;
    add_mask(masks_[tensor.pass()], *mask);
  }
  has_encoder_ = !first_mask_.empty() && has_encoder(run);
}

void Padding::apply(const Tensor& tensor, CompareJob& job) const {
  if (first_mask_.empty() || !may_hold_tokens(tensor)) return;
  auto masks = masks_.find(tensor.pass());
  if (masks == masks_.end()) masks = masks_.find({{}, tensor.rank});
  if (masks == masks_.end()) return;
  for (const PaddingMask& mask : masks->second) {
    const std::vector<TokenLayout> layouts = token_layouts(job.ref.shape, mask);
    if (layouts.empty() || !layouts.front().is_usual || !mask.covers(tensor, has_encoder_))
      continue;
    const bool is_the_mask =
        contains(tensor.name, "mask") && element_count(job.ref.shape) == mask.padded->size();
    if (!is_the_mask && mask.count_padded() > 0)
      leave_out(job, mask.padded, layouts.front().strides);
    return;
  }
}

}  // namespace numcheck
