#include <algorithm>
#include <unordered_map>

#include "formats/catalog/order/evidence.hpp"

namespace numcheck {
namespace {

bool is_parameter_gradient(Role role) { return role == Role::grad; }
bool is_activation_gradient(Role role) { return is_gradient(role) && role != Role::grad; }

/// How often the chosen gradients go with and against the model's order, by the forward pass if it
/// was dumped, and otherwise by the layer numbers.
LayerSteps steps_through_the_model(const Pass& pass, bool (*counts)(Role)) {
  std::unordered_map<Name, std::size_t> forward;
  for (const DumpTensor* item : pass) {
    if (!is_gradient(item->tensor.role)) forward.try_emplace(item->tensor.layer, forward.size());
  }
  LayerSteps steps;
  std::optional<std::size_t> previous;
  for (const DumpTensor* item : pass) {
    const auto place = forward.find(item->tensor.layer);
    if (!counts(item->tensor.role) || place == forward.end()) continue;
    steps.up += previous && place->second > *previous ? 1 : 0;
    steps.down += previous && place->second < *previous ? 1 : 0;
    previous = place->second;
  }
  if (steps.up + steps.down > 0) return steps;
  return count_stack_steps(pass, [&](Role role) { return counts(role); });
}

bool is_in_model_order(const Pass& pass, bool (*counts)(Role), bool assume) {
  const LayerSteps steps = steps_through_the_model(pass, counts);
  return steps.up + steps.down == 0 ? assume : steps.up > steps.down;
}

}  // namespace

bool reverse_listed_gradients(Pass& pass, bool assume) {
  if (std::ranges::none_of(pass, [](const DumpTensor* f) { return is_gradient(f->tensor.role); })) {
    return false;
  }
  const bool activations = is_in_model_order(pass, is_activation_gradient, false);
  // Among backward hooks' tensors, parameter gradients were written as they were made.
  const bool hooked = !activations && std::ranges::any_of(pass, [](const DumpTensor* item) {
    return is_activation_gradient(item->tensor.role);
  });
  const bool parameters = is_in_model_order(pass, is_parameter_gradient, assume && !hooked);
  const auto stays = [&](const DumpTensor* item) {
    return !(parameters && is_parameter_gradient(item->tensor.role)) &&
           !(activations && is_activation_gradient(item->tensor.role));
  };
  Pass moved;
  std::ranges::remove_copy_if(pass, std::back_inserter(moved), stays);
  if (is_one_layer(moved)) return false;
  std::erase_if(pass, [&](const DumpTensor* item) { return !stays(item); });
  // Layers turn round; the tensors of one layer keep their order.
  for (auto end = moved.end(); end != moved.begin();) {
    auto begin = end - 1;
    while (begin != moved.begin() && (*(begin - 1))->tensor.layer == (*begin)->tensor.layer)
      --begin;
    pass.insert(pass.end(), begin, end);
    end = begin;
  }
  for (DumpTensor* item : moved) item->tensor.order_guessed = true;
  return true;
}

}  // namespace numcheck
