#include "src/diff/align/steps.hpp"

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "src/diff/align/name_map.hpp"
#include "src/diff/align/pairing.hpp"
#include "src/diff/align/rearrange.hpp"
#include "src/diff/shards/join.hpp"

namespace numcheck {
namespace {

using Steps = std::vector<Tensor>;

/// An engine that drops leading axes of length 1 gives a single token fewer axes than a prompt.
void give_one_rank(Steps& steps) {
  std::size_t rank = 0;
  for (const Tensor& step : steps) rank = std::max(rank, step.shape.size());
  for (Tensor& step : steps) {
    if (step.shape.size() == rank) continue;
    Shape shape = step.shape;
    shape.insert(shape.begin(), rank - shape.size(), 1);
    step.location = location_of(view_of(step).reshaped(shape).source);
    step.shape = shape;
  }
}

/// The axis whose length varies, or among steps of one token each, the innermost of length 1.
/// Absent if the last step holds the whole: a cache, a mask or attention's weights.
std::optional<std::size_t> token_axis(const Steps& steps) {
  const Shape& first = steps[0].shape;
  std::vector<std::size_t> varying;
  for (std::size_t axis = 0; axis < first.size(); ++axis) {
    if (std::ranges::any_of(steps, [&](const Tensor& t) { return t.shape[axis] != first[axis]; }))
      varying.push_back(axis);
  }
  if (first.empty() || varying.size() > 1) return std::nullopt;
  if (varying.empty()) {
    const auto unit = std::find(first.rbegin(), first.rend(), 1);
    return unit == first.rend() ? 0 : first.rend() - unit - 1;
  }
  const auto stops_growing = [&](const Tensor& a, const Tensor& b) {
    return a.shape[varying[0]] >= b.shape[varying[0]];
  };
  if (std::ranges::adjacent_find(steps, stops_growing) == steps.end()) return std::nullopt;
  return varying[0];
}

/// The rules that give an axis, by the names that they reach on `side`.
std::unordered_map<Name, const MapRule*> joining_rules(const Run& other, const Mapping& mapping,
                                                       Side side) {
  std::unordered_map<Name, const MapRule*> rules;
  NameMap map(mapping);
  for (const Tensor& tensor : other.tensors) {
    for (const auto [name, rule] : map.targets_of(tensor)) {
      if (rule != nullptr && rule->join) rules[side == Side::ref ? name : tensor.name] = rule;
    }
  }
  return rules;
}

/// The whole, and its axis.
std::pair<Tensor, std::optional<std::size_t>> join_one(Steps& steps, const MapRule* rule) {
  const auto unread = std::ranges::find_if_not(steps, &Tensor::has_values);
  if (unread != steps.end()) return {*unread, std::nullopt};
  if (steps.size() == 1 || (rule == nullptr && steps[0].role == Role::weight))
    return {steps[0], std::nullopt};
  give_one_rank(steps);
  try {
    const std::optional<std::size_t> axis =
        rule != nullptr ? resolve_axis(*rule->join, steps[0].shape) : token_axis(steps);
    if (!axis) return {steps.back(), std::nullopt};
    const std::optional<Tensor> whole =
        join(steps, {Sharding::Kind::concat, static_cast<std::int8_t>(*axis)});
    if (!whole)
      throw Error("their types differ, or their shapes along another axis than {}", *axis);
    return {*whole, axis};
  } catch (const Error& failure) {
    steps[0].fail(fmt::format("its batches cannot be joined: {}{}", failure.what(),
                              rule != nullptr ? "; correct " + rule->origin : ""));
    return {steps[0], std::nullopt};
  }
}

}  // namespace

bool could_be_steps(const Run& ref, const Run& other) {
  const auto fits = [](const Run& run) {
    return !has_many_ranks(run) && std::ranges::any_of(run.tensors, &Tensor::has_values);
  };
  return has_one(ref, &Tensor::batch) != has_one(other, &Tensor::batch) && fits(ref) && fits(other);
}

JoinedSteps join_steps(Run& ref, Run& other, const Mapping& mapping) {
  if (!could_be_steps(ref, other)) return {};
  JoinedSteps joined{has_one(ref, &Tensor::batch) ? Side::other : Side::ref};
  Run& run = joined.side == Side::ref ? ref : other;
  const auto rules = joining_rules(other, mapping, joined.side);
  std::unordered_map<TensorId, std::size_t, KeyHash> places;
  std::vector<Steps> sets;
  for (Tensor& tensor : std::exchange(run.tensors, {})) {
    const auto place = places.try_emplace(tensor.id().in_any_batch(), sets.size());
    if (place.second) sets.emplace_back();
    sets[place.first->second].push_back(std::move(tensor));
  }
  for (Steps& steps : sets) {
    std::ranges::stable_sort(steps, {}, &Tensor::batch);
    const auto rule = rules.find(steps[0].name);
    auto [whole, axis] = join_one(steps, rule == rules.end() ? nullptr : rule->second);
    whole.batch.reset();
    run.tensors.push_back(std::move(whole));
    joined.axes.push_back(axis);
    joined.count = std::max(joined.count, steps.size());
  }
  return joined;
}

}  // namespace numcheck
