#include "src/diff/by_value/by_place.hpp"

#include <algorithm>
#include <map>
#include <unordered_set>

#include "src/diff/align/name_parts.hpp"
#include "src/diff/by_value/constants.hpp"

namespace numcheck::by_value {
namespace {

using Items = std::vector<std::uint32_t>;

Items unlinked(const Offer& offer, const std::vector<Link>& links, std::uint32_t Link::*side) {
  std::vector<bool> is_linked(offer.items.size());
  for (const Link& link : links) is_linked[link.*side] = true;
  Items items;
  for (std::uint32_t i = 0; i < offer.items.size(); ++i) {
    if (offer.items[i].is_free && !is_linked[i]) items.push_back(i);
  }
  return items;
}

/// The last link that agrees, and the first after it, where there are such.
struct Break {
  const Link *before = nullptr, *after = nullptr;
};

Break find_break(const Sides& sides, const std::vector<Link>& links) {
  Break found;
  std::unordered_set<std::size_t> seen;
  for (const Link& link : links) {
    if (link.form == nullptr || std::isnan(link.distance) ||
        !is_activation(sides.ref.tensor(link.ref)))
      continue;
    const Sample& sample = sides.ref.sample(link.ref, link.form->ref);
    if (!sample.tells_apart() || !seen.insert(sample.hash).second) continue;
    if (link.distance <= kClose) {
      found = {&link, nullptr};
    } else if (found.after == nullptr) {
      found.after = &link;
    }
  }
  return found;
}

/// With no pair after it, a break is one only if NEW did not simply end there.
bool both_go_on_to_a_result(Sides& sides, const Items& ref, const Items& other) {
  const auto last = [](const Offer& offer, const Items& items) -> const Tensor* {
    const std::optional<std::size_t> result = last_result(offer.run);
    const bool is_unlinked = std::ranges::any_of(
        items, [&](std::uint32_t item) { return offer.items[item].tensor == result; });
    return is_unlinked ? &offer.run.tensors[*result] : nullptr;
  };
  const Tensor *a = last(sides.ref, ref), *b = last(sides.other, other);
  return a != nullptr && b != nullptr && a->shape.get().back() == b->shape.get().back() &&
         !sides.forms.between(a->shape, b->shape).empty();
}

}  // namespace

std::optional<Link> link_at_break(Sides& sides, const std::vector<Link>& links,
                                  const Banned& banned) {
  const auto [before, after] = find_break(sides, links);
  if (!last_result(sides.ref.run) || (before == nullptr && after == nullptr)) return std::nullopt;
  Items ref = unlinked(sides.ref, links, &Link::ref);
  Items other = unlinked(sides.other, links, &Link::other);
  if (after == nullptr && !both_go_on_to_a_result(sides, ref, other)) return std::nullopt;
  const auto keep_stretch = [from = before, to = after](Items& items, const Offer& offer,
                                                        std::uint32_t Link::*side) {
    std::erase_if(items, [&](std::uint32_t item) {
      return !is_activation(offer.tensor(item)) || (from != nullptr && item < from->*side) ||
             (to != nullptr && item > to->*side);
    });
  };
  keep_stretch(ref, sides.ref, &Link::ref);
  keep_stretch(other, sides.other, &Link::other);
  // The last pair that agrees shows which tokens NEW keeps there.
  const auto form_of = [&, cut = before != nullptr ? before->form : nullptr](
                           std::uint32_t a, std::uint32_t b) -> const Form* {
    const Shape &one = sides.ref.shape(a), &two = sides.other.shape(b);
    for (const Form* form : sides.forms.between(one, two)) {
      if (form->text.empty() || (cut != nullptr && form->text == cut->text)) return form;
    }
    return nullptr;
  };
  for (const std::uint32_t item : std::span(ref).first(std::min(ref.size(), kTensorsTried))) {
    if (sides.ref.tensor(item).role == Role::input) continue;
    std::optional<Link> best;
    double most_shared = -1;
    for (const std::uint32_t partner :
         std::span(other).first(std::min(other.size(), kTensorsTried))) {
      const Form* form = banned.contains({item, partner}) ? nullptr : form_of(item, partner);
      const double shared =
          shared_words(sides.ref.items[item].name, sides.other.items[partner].name);
      if (form == nullptr || shared <= most_shared) continue;
      best = Link{item, partner, form, NAN, PairedBy::order};
      most_shared = shared;
    }
    if (best) return best;
  }
  return std::nullopt;
}

std::vector<Link> link_remaining_weights(Sides& sides, const std::vector<Link>& links) {
  std::map<std::pair<std::uint64_t, std::vector<std::int64_t>>, std::pair<Items, Items>> slots;
  const auto slot_of = [&](const Offer& offer, std::uint32_t item) -> auto& {
    return slots[{element_count(offer.shape(item)), offer.items[item].numbers}];
  };
  const bool only_weights = !last_result(sides.ref.run);
  for (const std::uint32_t item : unlinked(sides.ref, links, &Link::ref)) {
    if (sides.ref.tensor(item).role == Role::weight) slot_of(sides.ref, item).first.push_back(item);
  }
  for (const std::uint32_t item : unlinked(sides.other, links, &Link::other)) {
    if (only_weights || sides.other.tensor(item).role == Role::weight)
      slot_of(sides.other, item).second.push_back(item);
  }
  std::vector<Link> found;
  for (const auto& entry : slots) {
    const auto& [ref, other] = entry.second;
    if (ref.size() != 1 || other.size() != 1 || !sides.could_pair(ref[0], other[0])) continue;
    const Form* form = sides.forms.plain(sides.ref.shape(ref[0]), sides.other.shape(other[0]));
    found.push_back({ref[0], other[0], form, NAN, PairedBy::order});
  }
  return found;
}

}  // namespace numcheck::by_value
