#include "src/diff/by_value/proposals.hpp"

#include <algorithm>
#include <array>
#include <set>

#include "src/diff/by_value/constants.hpp"
#include "src/engine/views.hpp"

namespace numcheck::by_value {
namespace {

constexpr std::size_t kMostMovedAxes = 5;
constexpr std::array<std::uint64_t, 11> kHeadSizes = {8,  16,  32,  48,  64, 80,
                                                      96, 112, 128, 192, 256};

/// Whether one shape only splits some axes of the other.
bool regroups(const Shape& a, const Shape& b) {
  const auto cuts = [](const Shape& shape) {
    std::set<std::uint64_t> products = {1};
    for (const std::uint64_t extent : shape) products.insert(*products.rbegin() * extent);
    return products;
  };
  const std::set<std::uint64_t> in_a = cuts(a), in_b = cuts(b);
  return std::ranges::includes(in_a, in_b) || std::ranges::includes(in_b, in_a);
}

Shape in_order(const Shape& shape, const AxisOrder& axes) {
  Shape moved;
  for (const std::size_t axis : axes) moved.push_back(shape[axis]);
  return moved;
}

/// Every other order of the axes, which leaves those of length 1 where they are.
std::vector<AxisOrder> reorderings(const Shape& shape) {
  AxisOrder long_axes;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] > 1) long_axes.push_back(axis);
  }
  std::vector<AxisOrder> orders;
  for (AxisOrder moved = long_axes;
       moved.size() <= kMostMovedAxes && std::ranges::next_permutation(moved).found;) {
    AxisOrder& axes = orders.emplace_back(c_order(shape.size()));
    for (std::size_t i = 0; i < moved.size(); ++i) axes[long_axes[i]] = moved[i];
  }
  return orders;
}

void move_axes(const Shape& ref, const Shape& other, std::vector<Proposal>& into) {
  if (without_unit_axes(other).size() >= without_unit_axes(ref).size()) {
    for (const AxisOrder& axes : reorderings(other)) {
      if (regroups(ref, in_order(other, axes))) into.push_back({{.permute = axes}});
    }
    return;
  }
  // NEW has merged some axes, which must be taken apart before they can move.
  for (const AxisOrder& axes : reorderings(ref)) {
    const Shape split = in_order(ref, axes);
    if (!regroups(split, other)) continue;
    AxisOrder back(axes.size());
    for (std::size_t axis = 0; axis < axes.size(); ++axis) back[axes[axis]] = axis;
    into.push_back({{.reshape = {split.begin(), split.end()}, .permute = back}});
  }
}

/// Heads lie along the channels of a result, and along the rows of a weight.
void interleave_heads(const Shape& ref, std::vector<Proposal>& into) {
  for (const std::int64_t axis : {0, -1}) {
    if (ref.empty() || (axis == 0 ? ref.size() > 2 : ref.size() == 1)) continue;
    for (const std::uint64_t head : kHeadSizes) {
      if ((axis == 0 ? ref.front() : ref.back()) % head != 0) continue;
      into.push_back({{.interleave = head, .interleave_axis = axis}});
      into.push_back({{.ref_interleave = head, .interleave_axis = axis}});
    }
  }
}

struct Cut {
  Slice slice;
  bool is_of_fused = false;
};

/// A range at the end counts from there, so that it holds for a sequence of any length.
Slice::Range range_of(std::uint64_t start, std::uint64_t length, std::uint64_t extent) {
  if (length == extent) return {};
  if (start + length == extent) return {-static_cast<std::int64_t>(length), std::nullopt};
  return {start, start + length};
}

/// The last tokens, a row of a batch, or a part of a fused tensor. With fewer heads for k and v,
/// the parts are the first and the last two.
void cut_one_axis(const Shape& whole, const Shape& part, std::vector<Cut>& into) {
  for (std::size_t axis = 0; axis < whole.size(); ++axis) {
    const std::uint64_t extent = whole[axis], rest = element_count(whole) / extent;
    Shape kept = whole;
    const std::uint64_t length = kept[axis] = element_count(part) / rest;
    if (element_count(kept) != element_count(part) || !regroups(kept, part)) continue;
    const bool is_row = axis == 0 && length == 1 && extent <= kMostRows;
    std::set<std::uint64_t, std::greater<>> starts = {0, extent - length};
    if (2 * length < extent) starts.insert(extent - 2 * length);
    if (is_row || (extent % length == 0 && extent / length <= kMostParts)) {
      for (std::uint64_t start = 0; start < extent; start += length) starts.insert(start);
    }
    for (const std::uint64_t start : starts) {
      Slice slice{std::vector<Slice::Range>(axis)};
      slice.leading.push_back(range_of(start, length, extent));
      const bool is_last_tokens = start + length == extent && axis + 1 < whole.size();
      into.push_back({slice, !is_row && !is_last_tokens});
    }
  }
}

/// One row of a batch, without the padding on its left or on its right.
void cut_prompt(const Shape& batch, Shape prompt, std::vector<Cut>& into) {
  if (prompt.size() + 1 == batch.size()) prompt.insert(prompt.begin(), 1);
  if (prompt.size() != batch.size() || batch.size() < 2 || prompt[0] != 1 || batch[0] > kMostRows)
    return;
  std::set<std::pair<std::uint64_t, std::uint64_t>> lengths;
  for (std::size_t axis = 1; axis < batch.size(); ++axis) {
    if (prompt[axis] != batch[axis]) lengths.emplace(prompt[axis], batch[axis]);
  }
  const bool cuts_only_channels =
      batch.size() > 2 && std::equal(batch.begin() + 1, batch.end() - 1, prompt.begin() + 1);
  if (lengths.size() != 1 || lengths.begin()->first > lengths.begin()->second || cuts_only_channels)
    return;
  for (const bool left_padded : {true, false}) {
    for (std::uint64_t row = 0; row < batch[0]; ++row) {
      Slice slice{{{row, row + 1}}};
      for (std::size_t axis = 1; axis < batch.size(); ++axis) {
        slice.leading.push_back(
            range_of(left_padded ? batch[axis] - prompt[axis] : 0, prompt[axis], batch[axis]));
      }
      while (!slice.leading.back().start) slice.leading.pop_back();
      into.push_back({slice});
    }
  }
}

}  // namespace

std::vector<Proposal> propose_forms(const Shape& ref, const Shape& other) {
  std::vector<Proposal> proposals;
  if (element_count(ref) == element_count(other)) {
    proposals.emplace_back();
    move_axes(ref, other, proposals);
    if (regroups(ref, other)) interleave_heads(ref, proposals);
    return proposals;
  }
  const bool cuts_ref = element_count(ref) > element_count(other);
  std::vector<Cut> cuts;
  cut_one_axis(cuts_ref ? ref : other, cuts_ref ? other : ref, cuts);
  cut_prompt(cuts_ref ? ref : other, cuts_ref ? other : ref, cuts);
  for (const Cut& cut : cuts) {
    Proposal& proposal =
        proposals.emplace_back(Proposal{.splits_ref = cuts_ref && cut.is_of_fused});
    (cuts_ref ? proposal.steps.ref_slice : proposal.steps.slice) = cut.slice;
  }
  return proposals;
}

}  // namespace numcheck::by_value
