#include "src/diff/align/scales.hpp"

#include <algorithm>
#include <bit>

#include "src/diff/window.hpp"
#include "src/engine/rewritten_views.hpp"

namespace numcheck {
namespace {

bool holds_codes(const Tensor& tensor) {
  return tensor.has_values() && (is_fp8(*tensor.dtype) || tensor.dtype == DType::i8);
}

/// Each of them multiplies, weight_scale_inv too.
std::vector<std::string> names_of_scale(std::string_view name) {
  std::vector<std::string> names = {fmt::format("{}_scale", name),
                                    fmt::format("{}_scale_inv", name)};
  if (name.ends_with("weight")) {
    name.remove_suffix(std::string_view("weight").size());
    names.push_back(fmt::format("{}scale", name));
    names.push_back(fmt::format("{}scale_weight", name));
  }
  return names;
}

/// The extents of the blocks that share a factor. Empty if the scale's shape gives none.
Shape block_of(const Shape& weight, Shape scale) {
  if (element_count(scale) == 1) scale.clear();
  if (scale.size() > weight.size() || element_count(scale) == 0 || element_count(weight) == 0)
    return {};
  scale.resize(weight.size(), 1);
  Shape block;
  for (std::size_t axis = 0; axis < weight.size(); ++axis) {
    const auto covers = [&](std::uint64_t extent) {
      return (weight[axis] + extent - 1) / extent == scale[axis];
    };
    // Blocks are mostly a power of two long, and the last one may be short.
    const std::uint64_t least = (weight[axis] + scale[axis] - 1) / scale[axis];
    constexpr std::uint64_t kUsual = 128;
    const std::uint64_t extent = covers(kUsual)                    ? kUsual
                                 : weight[axis] % scale[axis] == 0 ? least
                                                                   : std::bit_ceil(least);
    if (!covers(extent)) return {};
    block.push_back(extent);
  }
  return block;
}

}  // namespace

void Scales::find(const Run& ref, const Run& other, Side side, Pairing& pairing) {
  const Run& run = side == Side::ref ? ref : other;
  std::vector<std::size_t>& unpaired =
      side == Side::ref ? pairing.only_in_ref : pairing.only_in_new;
  if (std::ranges::none_of(run.tensors, holds_codes)) return;
  std::unordered_map<TensorId, std::size_t, KeyHash> candidates;
  for (std::size_t i = 0; i < run.tensors.size(); ++i) {
    const Tensor& tensor = run.tensors[i];
    if (tensor.has_values() && is_float(*tensor.dtype) &&
        tensor.name.view().find("scale") != std::string_view::npos)
      candidates.emplace(tensor.id(), i);
  }
  for (const Match& match : pairing.matches) candidates.erase(run.tensors[match.on(side)].id());

  std::vector<bool> used(run.tensors.size());
  for (const Match& match : pairing.matches) {
    const Tensor& weight = run.tensors[match.on(side)];
    const Tensor& facing = side == Side::ref ? other.tensors[match.other] : ref.tensors[match.ref];
    if (!holds_codes(weight) || holds_codes(facing)) continue;
    for (const std::string& name : names_of_scale(weight.name)) {
      const auto found = candidates.find({weight.pass(), name, weight.call});
      if (found == candidates.end() ||
          block_of(weight.shape, run.tensors[found->second].shape).empty())
        continue;
      scales_.emplace(weight.id(), run.tensors[found->second]);
      used[found->second] = true;
    }
  }
  std::erase_if(unpaired, [&](std::size_t i) { return used[i]; });
}

View Scales::view_of(const Tensor& tensor) const {
  const auto found = scales_.empty() ? scales_.end() : scales_.find(tensor.id());
  if (found == scales_.end()) return numcheck::view_of(tensor);
  const Tensor& scale = found->second;
  const Array factors = load(numcheck::view_of(scale), {Shape(scale.shape.size()), scale.shape});
  return scaled_by_block(numcheck::view_of(tensor), {factors.begin(), factors.end()},
                         block_of(tensor.shape, scale.shape));
}

}  // namespace numcheck
