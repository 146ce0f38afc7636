#include "src/diff/align/rearrange.hpp"

#include <algorithm>

#include <fmt/ranges.h>

namespace numcheck {
namespace {

Shape resolve_extents(const std::vector<std::int64_t>& extents, const Shape& shape) {
  Shape to;
  for (std::size_t axis = 0; axis < extents.size(); ++axis) {
    const std::uint64_t kept = axis < shape.size() ? shape[axis] : 0;
    to.push_back(extents[axis] == 0 ? kept : std::abs(extents[axis]));
  }
  const auto rest = std::ranges::find(extents, -1);
  if (rest != extents.end() && element_count(to) > 0)
    to[rest - extents.begin()] = element_count(shape) / element_count(to);
  if (element_count(to) != element_count(shape))
    throw Error("shape {} cannot become [{}]", to_string(shape), fmt::join(extents, ", "));
  return to;
}

/// Puts the even channels of each head before its odd ones.
View without_interleaving(const View& view, std::uint64_t head, std::int64_t along) {
  const std::size_t axis = resolve_axis(along, view.shape);
  if (view.shape[axis] % head != 0)
    throw Error("axis {} of shape {} has no heads of {}", axis, to_string(view.shape), head);
  const std::uint64_t count = element_count(view.shape);
  if (count == 0) return view;
  const std::uint64_t inner = c_strides(view.shape)[axis];
  return view.reshaped({count / head / inner, head / 2, 2, inner})
      .permuted({0, 2, 1, 3})
      .reshaped(view.shape);
}

}  // namespace

std::size_t resolve_axis(std::int64_t axis, const Shape& shape) {
  if (axis < -std::ssize(shape) || axis >= std::ssize(shape))
    throw Error("shape {} has no axis {}", to_string(shape), axis);
  return axis < 0 ? axis + std::ssize(shape) : axis;
}

void rearrange(const Rearrangement& form, View& ref, View& other) {
  if ((!form.slice.empty() && !other.source) || (!form.ref_slice.empty() && !ref.source))
    throw Error("figures without values cannot be sliced");
  // Figures do not depend on the order of their values.
  const auto reshaped = [](const View& view, const Shape& to) {
    return view.source ? view.reshaped(to) : View{nullptr, view.dtype, to};
  };
  if (!form.reshape.empty()) other = reshaped(other, resolve_extents(form.reshape, other.shape));
  if (!form.permute.empty() && form.permute.size() != other.shape.size()) {
    throw Error("permute has {} axes, but the shape is {}", form.permute.size(),
                to_string(other.shape));
  }
  if (!form.permute.empty()) other = other.permuted(form.permute);
  if (!form.slice.empty()) other = other.sliced(form.slice.within(other.shape));
  if (!form.ref_slice.empty()) ref = ref.sliced(form.ref_slice.within(ref.shape));
  if (form.any_shape && element_count(other.shape) == element_count(ref.shape))
    other = reshaped(other, ref.shape);
  if (form.interleave != 0 && other.source)
    other = without_interleaving(other, form.interleave, form.interleave_axis);
  if (form.ref_interleave != 0 && ref.source)
    ref = without_interleaving(ref, form.ref_interleave, form.interleave_axis);
}

}  // namespace numcheck
