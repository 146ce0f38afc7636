#include <algorithm>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "src/diff/diagnosis/diagnose.hpp"
#include "src/diff/window.hpp"

namespace numcheck {
namespace {

/// Whether the start of `ref` agrees with the same part of `other`.
bool starts_agree(const DivergentPair& given, const View& ref, const View& other) {
  const Box box = window_around(ref.shape, Shape(ref.shape.size()));
  return relative_error(load(ref, box), load(other, box) * given.job.options.scale) <=
         given.rounding;
}

std::optional<AxisOrder> find_axis_order(const DivergentPair& given) {
  constexpr std::size_t kMostAxes = 6;
  constexpr int kMostTries = 24;
  const View& ref = given.job.ref;
  const View& other = given.job.other;
  if (ref.shape.size() > kMostAxes || !std::ranges::is_permutation(ref.shape, other.shape))
    return std::nullopt;
  AxisOrder axes = c_order(ref.shape.size());
  for (int tries = 0; tries < kMostTries && std::ranges::next_permutation(axes).found;) {
    const View turned = other.permuted(axes);
    if (turned.shape != ref.shape) continue;
    if (starts_agree(given, ref, turned)) return axes;
    ++tries;
  }
  return std::nullopt;
}

std::string explain_further(const DivergentPair& given) {
  const View& ref = given.job.ref;
  const View& other = given.job.other;
  const std::uint64_t count = element_count(ref.shape);
  if (count == element_count(other.shape) && count <= kWindowValues) {
    const auto all = [](const View& view) {
      return load(view, {Shape(view.shape.size()), view.shape});
    };
    const bool same =
        relative_error(all(ref), all(other) * given.job.options.scale) <= given.rounding;
    return same ? "; the values are the same, only reshaped" : "";
  }
  if (ref.shape.size() != other.shape.size()) return "";
  const bool new_is_larger = std::ranges::equal(ref.shape, other.shape, std::less_equal{});
  if (!new_is_larger && !std::ranges::equal(ref.shape, other.shape, std::greater_equal{}))
    return "";
  const Box common{Shape(ref.shape.size()), new_is_larger ? ref.shape : other.shape};
  if (!starts_agree(given, ref.sliced(common), other.sliced(common))) return "";
  return fmt::format("; their common part agrees, so {} is padded: a map file can say {} = \":{}\"",
                     new_is_larger ? "NEW" : "REF", new_is_larger ? "slice" : "ref_slice",
                     fmt::join(common.extent, ", :"));
}

}  // namespace

std::vector<Diagnosis> explain_shapes(const DivergentPair& given) {
  const View& ref = given.job.ref;
  const View& other = given.job.other;
  const auto describe = [](const View& view) {
    return (is_complex(view.dtype) ? "complex " : "") + to_string(view.shape);
  };
  std::vector<Diagnosis> found = {
      {Diagnosis::Kind::shape,
       fmt::format("REF is {} but NEW is {}", describe(ref), describe(other))}};
  if (given.pair.by_statistics || is_complex(ref.dtype) || is_complex(other.dtype) ||
      element_count(ref.shape) < 4 || element_count(other.shape) < 4) {
    return found;
  }
  if (const std::optional<AxisOrder> axes = find_axis_order(given)) {
    AxisOrder last_two = c_order(axes->size());
    std::swap(last_two[axes->size() - 2], last_two.back());
    found.push_back({Diagnosis::Kind::transposed,
                     fmt::format("{}; if that is meant, a map file can say permute = [{}]",
                                 *axes == last_two ? "the last two axes are swapped"
                                                   : "the axes are in another order",
                                 fmt::join(*axes, ", "))});
  } else {
    found.front().message += explain_further(given);
  }
  return found;
}

}  // namespace numcheck
