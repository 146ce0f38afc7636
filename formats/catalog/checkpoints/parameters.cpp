#include "formats/catalog/checkpoints/parameters.hpp"

#include <array>
#include <map>

#include "src/base/text.hpp"

namespace numcheck {
namespace {

/// The parts of an optimizer's state that have their parameter's shape.
constexpr std::array<std::string_view, 6> kMoments = {"exp_avg",    "exp_avg_sq", "momentum_buffer",
                                                      "square_avg", "sum",        "variance"};

/// What one optimizer keeps for one parameter.
struct Slot {
  std::vector<const Tensor*> tensors;
  std::optional<Shape> shape;
};

/// By the parameter's number, or by its name where the state is keyed so.
using Slots = std::map<std::string_view, Slot>;
using WeightsByShape = std::map<Shape, std::vector<Name>>;

void add_to_slot(const DumpTensor& item, const SavedOptimizer& optimizer, Slots& slots) {
  const std::string_view key = item.key.view().substr(optimizer.state_prefix.size());
  const std::size_t dot = key.rfind('.');
  if (dot == std::string_view::npos) return;
  Slot& slot = slots[key.substr(0, dot)];
  slot.tensors.push_back(&item.tensor);
  if (std::ranges::count(kMoments, key.substr(dot + 1)) > 0) slot.shape = item.tensor.shape.get();
}

/// False if the moments are flattened, projected or of parameters that were not saved.
bool shapes_are_the_weights(const Slots& slots, const WeightsByShape& weights) {
  std::map<Shape, std::size_t> counts;
  return std::ranges::all_of(slots, [&](const auto& entry) {
    const std::optional<Shape>& shape = entry.second.shape;
    if (!shape || shape->empty()) return true;
    const auto same = weights.find(*shape);
    return same != weights.end() && ++counts[*shape] <= same->second.size();
  });
}

/// A key such as "fc.weight" is a name if a weight's own key ends with it.
bool names_weight(std::string_view key, const Slot& slot, const WeightsByShape& weights) {
  const auto same = slot.shape ? weights.find(*slot.shape) : weights.end();
  return !parse_natural(key) && same != weights.end() &&
         std::ranges::any_of(same->second, [&](Name name) { return name.view().ends_with(key); });
}

void name_slots(const SavedOptimizer& optimizer, const Slots& slots, const WeightsByShape& weights,
                Run& run) {
  const bool by_shape = shapes_are_the_weights(slots, weights);
  for (const auto& [key, slot] : slots) {
    Name name;
    if (const auto given = optimizer.names.find(key); given != optimizer.names.end()) {
      name = given->second;
    } else if (names_weight(key, slot, weights)) {
      name = key;
    } else if (by_shape && slot.shape && !slot.shape->empty() &&
               weights.at(*slot.shape).size() == 1) {
      name = weights.at(*slot.shape).front();
    }
    if (name.empty()) continue;
    for (const Tensor* tensor : slot.tensors) run.parameters.emplace(tensor->id(), name);
  }
}

}  // namespace

void name_parameters(const Candidate& candidate, Run& run) {
  std::map<const SavedOptimizer*, Slots> optimizers;
  WeightsByShape weights;
  for (const SavedFile* file : candidate.files) {
    for (const DumpTensor* item : file->tensors) {
      if (is_saved_weight(*item)) weights[item->tensor.shape.get()].push_back(item->key);
      if (const SavedOptimizer* optimizer = optimizer_of(*item))
        add_to_slot(*item, *optimizer, optimizers[optimizer]);
    }
  }
  for (const auto& [optimizer, slots] : optimizers) name_slots(*optimizer, slots, weights, run);
}

}  // namespace numcheck
