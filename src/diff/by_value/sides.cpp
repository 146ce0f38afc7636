#include "src/diff/by_value/sides.hpp"

#include <algorithm>
#include <set>
#include <unordered_map>
#include <unordered_set>

#include <fmt/ranges.h>

#include "src/base/text.hpp"
#include "src/classify/kinds.hpp"
#include "src/diff/align/name_map.hpp"
#include "src/diff/align/name_parts.hpp"

namespace numcheck::by_value {
namespace {

/// The batches or ranks that pair with none of the other run.
std::set<Label> lone_labels(const Run& run, const Run& facing, Label Tensor::*label) {
  std::set<Label> lone;
  if (has_one(run, label) && has_one(facing, label)) return lone;
  for (const Tensor& tensor : run.tensors) lone.insert(tensor.*label);
  for (const Tensor& tensor : facing.tensors) lone.erase(tensor.*label);
  return lone;
}

/// Of each name and call, the tensor of the first pass that both runs have.
std::vector<Item> items_of(const Run& run, const Run& facing) {
  const std::set<Label> batches = lone_labels(run, facing, &Tensor::batch);
  const std::set<Label> ranks = lone_labels(run, facing, &Tensor::rank);
  std::unordered_map<TensorId, std::uint32_t, KeyHash> firsts;
  for (std::uint32_t i = 0; i < run.tensors.size(); ++i) {
    const Tensor& tensor = run.tensors[i];
    if (!can_be_sampled(tensor) || batches.contains(tensor.batch) || ranks.contains(tensor.rank))
      continue;
    std::uint32_t& first = firsts.try_emplace({{}, tensor.name, tensor.call}, i).first->second;
    if (tensor.pass() < run.tensors[first].pass()) first = i;
  }
  std::vector<Item> items;
  items.reserve(firsts.size());
  for (const auto& entry : firsts) items.push_back({entry.second, entry.first.name});
  std::ranges::sort(items, {}, &Item::tensor);
  return items;
}

void number_items(Offer& offer) {
  constexpr std::size_t kLongestNumber = 9;
  std::unordered_set<std::string_view> names;
  for (const Item& item : offer.items) names.insert(item.name.view());
  std::unordered_map<std::string, std::uint32_t> kinds;
  for (Item& item : offer.items) {
    // Exporters count "linear", "linear_1", "linear_2".
    const std::string name = item.name.str() + (names.contains(item.name.str() + "_1") ? "_0" : "");
    const SplitName parts = split_at_numbers(name);
    std::string kind = fmt::to_string(fmt::join(parts.stretches, "0"));
    for (const std::string_view digits : parts.numbers) {
      item.numbers.push_back(digits.size() <= kLongestNumber ? *parse_natural(digits) : 0);
      if (digits.size() > kLongestNumber) kind += digits;
    }
    item.numbers.push_back(offer.run.tensors[item.tensor].call);
    item.kind = kinds.try_emplace(std::move(kind), kinds.size()).first->second;
  }
}

std::optional<std::uint32_t> item_of(const Offer& offer, std::size_t tensor) {
  const auto found = std::ranges::lower_bound(offer.items, tensor, {}, &Item::tensor);
  if (found == offer.items.end() || found->tensor != tensor) return std::nullopt;
  return found - offer.items.begin();
}

void mark_free(Offer& offer, const std::vector<std::size_t>& unpaired) {
  for (Item& item : offer.items) item.is_free = std::ranges::binary_search(unpaired, item.tensor);
}

}  // namespace

Sides::Sides(const Run& ref_run, const Run& other_run, const Pairing& by_name,
             const Mapping& mapping, int thread_count)
    : ref{ref_run, items_of(ref_run, other_run)},
      other{other_run, items_of(other_run, ref_run)},
      threads(thread_count) {
  mark_free(ref, by_name.only_in_ref);
  mark_free(other, by_name.only_in_new);
  NameMap map(mapping);
  for (Item& item : other.items) {
    item.name = map.renamed(item.name.str());
    // What a rule of the user's has dealt with is left alone.
    item.is_free =
        item.is_free && map.targets_of(other_run.tensors[item.tensor])[0].rule == nullptr;
  }
  number_items(ref);
  number_items(other);
  for (const Match& match : by_name.matches) {
    const auto a = item_of(ref, match.ref), b = item_of(other, match.other);
    if (!a || !b || match.rule != nullptr) continue;
    const Tensor &one = ref.tensor(*a), &two = other.tensor(*b);
    const Form* form = forms.plain(one.shape, two.shape);
    const bool fits =
        form != nullptr && (!form->steps.any_shape || !one.shape_known || !two.shape_known);
    named.push_back({*a, *b, fits ? form : nullptr, NAN, PairedBy::name, ref.items[*a].kind, fits});
  }
}

void Sides::measure(std::span<Link> links) {
  for (const Link& link : links) {
    if (link.form == nullptr) continue;
    ref.samples.want(ref.items[link.ref].tensor, link.form->ref);
    other.samples.want(other.items[link.other].tensor, link.form->other);
  }
  ref.samples.read(threads);
  other.samples.read(threads);
  for (Link& link : links) link.distance = distance_of(link);
}

double Sides::distance_of(const Link& link) const {
  if (link.form == nullptr) return INFINITY;
  return distance(ref.sample(link.ref, link.form->ref), other.sample(link.other, link.form->other));
}

bool Sides::could_pair(std::uint32_t ref_item, std::uint32_t other_item) const {
  const Tensor &a = ref.tensor(ref_item), &b = other.tensor(other_item);
  const auto is_weight = [](const Tensor& tensor) { return tensor.role == Role::weight; };
  return holds_floats(a) == holds_floats(b) &&
         (a.role == Role::none || b.role == Role::none ||
          (is_weight(a) == is_weight(b) && is_gradient(a.role) == is_gradient(b.role)));
}

std::vector<std::uint32_t> Offer::items_for(const std::vector<std::size_t>& tensors) const {
  std::unordered_set<TensorId, KeyHash> wanted;
  for (const std::size_t i : tensors) wanted.insert({{}, run.tensors[i].name, run.tensors[i].call});
  std::vector<std::uint32_t> found;
  for (std::uint32_t i = 0; i < items.size(); ++i) {
    if (wanted.contains({{}, tensor(i).name, tensor(i).call})) found.push_back(i);
  }
  return found;
}

}  // namespace numcheck::by_value
