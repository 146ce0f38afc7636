#include <algorithm>

#include "numcheck/error.hpp"
#include "numcheck/mapping.hpp"
#include "src/base/text.hpp"

namespace numcheck {
namespace {

std::optional<std::int64_t> parse_end(std::string_view text) {
  text = trim(text);
  if (text.empty()) return std::nullopt;
  const bool negative = text.starts_with('-');
  const auto number = parse_natural(text.substr(negative ? 1 : 0));
  if (!number)
    throw Error("'{}' is not a whole number; write a slice such as \"..., 0:768\"", text);
  return negative ? -*number : *number;
}

Slice::Range parse_range(std::string_view text) {
  const std::vector<std::string_view> ends = split(text, ':');
  if (ends.size() > 2 || text.empty())
    throw Error("'{}' is not a range such as 0:768; steps are not taken", text);
  const Slice::Range range{parse_end(ends.front()), parse_end(ends.back())};
  if (ends.size() == 2) return range;
  if (*range.start == -1 || *range.start == INT64_MAX) return {range.start, std::nullopt};
  return {range.start, *range.start + 1};
}

}  // namespace

Slice parse_slice(std::string_view text) {
  text = trim(text);
  if (text.starts_with('[') && text.ends_with(']')) text = text.substr(1, text.size() - 2);
  Slice slice;
  bool after_ellipsis = false;
  for (const std::string_view item : split(text, ',')) {
    if (trim(item) == "..." && !after_ellipsis) {
      after_ellipsis = true;
    } else {
      (after_ellipsis ? slice.trailing : slice.leading).push_back(parse_range(trim(item)));
    }
  }
  return slice;
}

std::string to_string(const Slice& slice) {
  const auto end = [](const std::optional<std::int64_t>& place) {
    return place ? std::to_string(*place) : "";
  };
  std::string text;
  const auto add = [&](const std::string& item) { text += (text.empty() ? "" : ", ") + item; };
  for (const Slice::Range& range : slice.leading) add(end(range.start) + ":" + end(range.stop));
  if (!slice.trailing.empty()) add("...");
  for (const Slice::Range& range : slice.trailing) add(end(range.start) + ":" + end(range.stop));
  return text;
}

Box Slice::within(const Shape& shape, bool clamps) const {
  if (leading.size() + trailing.size() > shape.size()) {
    throw Error("the slice has more axes than shape {}", to_string(shape));
  }
  Box box{Shape(shape.size()), shape};
  const auto apply = [&](const Range& range, std::size_t axis) {
    const auto extent = static_cast<std::int64_t>(shape[axis]);
    const auto resolve = [&](std::int64_t end) {
      if (end < 0) end += extent;
      return clamps ? std::clamp<std::int64_t>(end, 0, extent) : end;
    };
    const std::int64_t start = resolve(range.start.value_or(0));
    const std::int64_t stop = resolve(range.stop.value_or(extent));
    if (start < 0 || stop > extent || start >= stop) {
      throw Error("the slice is empty or reaches past axis {} of shape {}", axis, to_string(shape));
    }
    box.offset[axis] = static_cast<std::uint64_t>(start);
    box.extent[axis] = static_cast<std::uint64_t>(stop - start);
  };
  for (std::size_t i = 0; i < leading.size(); ++i) apply(leading[i], i);
  for (std::size_t i = 0; i < trailing.size(); ++i)
    apply(trailing[i], shape.size() - trailing.size() + i);
  return box;
}

}  // namespace numcheck
