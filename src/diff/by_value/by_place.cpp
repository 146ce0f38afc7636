#include "src/diff/by_value/by_place.hpp"

#include <algorithm>
#include <deque>
#include <map>
#include <unordered_map>
#include <unordered_set>

#include "src/diff/align/name_parts.hpp"
#include "src/diff/by_value/constants.hpp"
#include "src/engine/views.hpp"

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

std::vector<Link> both(std::vector<Link> links, const std::vector<Link>& more) {
  links.insert(links.end(), more.begin(), more.end());
  return links;
}

struct Break {
  /// The last links that agree, which may lie on a branch beside the bug. Null is the run's start.
  std::deque<const Link*> before = {nullptr};
  const Link* after = nullptr;
  /// The inputs of that one agree, so the error arose in it.
  bool is_placed = false;
};

Break find_break(const Sides& sides, const std::vector<Link>& links) {
  Break found;
  std::unordered_set<std::size_t> seen;
  std::optional<FrameId> agreeing_input;
  for (const Link& link : links) {
    const Tensor& tensor = sides.ref.tensor(link.ref);
    if (link.form == nullptr || std::isnan(link.distance) || !is_activation(tensor)) continue;
    if (tensor.role == Role::input && link.distance <= kRuined) agreeing_input = tensor.frame();
    const Sample& sample = sides.ref.sample(link.ref, link.form->ref);
    if (!seen.insert(sample.hash).second) continue;
    if (link.distance <= kRuined) {
      if (!sample.tells_apart || tensor.shape.empty()) continue;
      found.before.push_back(&link);
      if (found.before.size() > kMostBeside + 1) found.before.pop_front();
      found.after = nullptr;
    } else if (found.after == nullptr) {
      found.after = &link;
      found.is_placed = agreeing_input == tensor.frame();
    }
  }
  return found;
}

/// The first few results among `items` that lie between two links,
/// either of which may be null.
Items between(const Offer& offer, const Items& items, const Link* from, const Link* to,
              std::uint32_t Link::*side) {
  Items found;
  for (auto item = std::ranges::lower_bound(items, from != nullptr ? from->*side : 0);
       item != items.end() && (to == nullptr || *item < to->*side) && found.size() < kTensorsTried;
       ++item) {
    if (is_activation(offer.tensor(*item)) && offer.tensor(*item).role != Role::input)
      found.push_back(*item);
  }
  return found;
}

/// The one of `partners` whose name is most like the item's. `cut` shows which tokens NEW keeps.
std::optional<Link> best_partner(Sides& sides, std::uint32_t item, const Items& partners,
                                 const Form* cut, const Banned& banned) {
  const bool is_result = sides.ref.items[item].tensor == last_result(sides.ref.run);
  std::optional<Link> best;
  std::size_t most_shared = 0;
  for (const std::uint32_t partner : partners) {
    const auto& forms = sides.forms.between(sides.ref.shape(item), sides.other.shape(partner));
    const bool are_last = is_result && partner + 1 == sides.other.items.size();
    const auto form = std::ranges::find_if(forms, [&](const Form* each) {
      return each->text.empty() || (cut != nullptr && each->text == cut->text) ||
             (are_last && !each->splits_ref);
    });
    const std::size_t shared =
        shared_words(sides.ref.items[item].name, sides.other.items[partner].name);
    if (form == forms.end() || banned.contains({item, partner}) || (best && shared <= most_shared))
      continue;
    best = Link{item, partner, *form, NAN, PairedBy::order};
    most_shared = shared;
  }
  return best;
}

/// With no pair after it, a break is one only if NEW did not simply end there. It must go on to an
/// unpaired result of a kind that REF has, and for about as long unless that kind is a new one.
bool both_go_on(Sides& sides, const Link& last, const Items& ref, const Items& other) {
  const auto share_after = [](const Offer& offer, std::uint32_t item) {
    return 1 - (item + 1.0) / static_cast<double>(offer.items.size());
  };
  const Items wanted = sides.ref.items_for(results_of(sides.ref.run).main);
  const Items offered = sides.other.items_for(results_of(sides.other.run).main);
  if (wanted.empty() || offered.empty() || !std::ranges::binary_search(other, offered.back()))
    return false;
  const bool goes_far =
      !std::ranges::binary_search(ref, wanted[0]) ||
      2 * share_after(sides.other, last.other) >= share_after(sides.ref, last.ref);
  const Shape& end = sides.other.shape(offered.back());
  return std::ranges::any_of(wanted, [&](std::uint32_t item) {
    const Shape& shape = sides.ref.shape(item);
    return std::ranges::binary_search(ref, item) && shape.back() == end.back() &&
           !sides.forms.between(shape, end).empty() &&
           (goes_far || shape.back() != sides.ref.shape(last.ref).back());
  });
}

/// The same shape, or else the last token of each sequence.
const Form* form_of_result(Sides& sides, const Shape& ref, const Shape& other) {
  if (without_unit_axes(ref) == without_unit_axes(other)) return sides.forms.plain(ref, other);
  if (ref.size() < 2) return nullptr;
  Shape last_token = ref;
  last_token[ref.size() - 2] = 1;
  if (without_unit_axes(last_token) != without_unit_axes(other)) return nullptr;
  Slice slice{std::vector<Slice::Range>(ref.size() - 2)};
  slice.leading.push_back({-1, std::nullopt});
  return sides.forms.make({.ref_slice = slice}, ref, other);
}

/// The first of `items` with the values of `item`, which is the layer that computed them.
std::uint32_t first_twin(Sides& sides, const Items& items, std::uint32_t item) {
  Offer& offer = sides.ref;
  const Places* places = sides.forms.whole(element_count(offer.shape(item)));
  Items alike;
  for (const std::uint32_t each : items) {
    if (each > item || offer.shape(each) != offer.shape(item)) continue;
    alike.push_back(each);
    offer.samples.want(offer.items[each].tensor, places);
  }
  offer.samples.read(sides.threads);
  const auto twin = std::ranges::find_if(alike, [&](std::uint32_t each) {
    return distance(offer.sample(each, places), offer.sample(item, places)) == 0;
  });
  return twin == alike.end() ? item : *twin;
}

}  // namespace

std::optional<Link> link_at_break(Sides& sides, const std::vector<Link>& links,
                                  const std::vector<Link>& likenesses, const Banned& banned) {
  const Break found = find_break(sides, links);
  if (!last_result(sides.ref.run) ||
      (found.after != nullptr ? found.is_placed : found.before.size() == 1))
    return std::nullopt;
  const std::vector<Link> known = both(links, likenesses);
  const Items ref = unlinked(sides.ref, known, &Link::ref);
  Items other = unlinked(sides.other, known, &Link::other);
  if (found.after == nullptr && !both_go_on(sides, *found.before.back(), ref, other))
    return std::nullopt;
  // What is like any tensor of REF was not ruined.
  std::erase_if(other,
                [&](std::uint32_t item) { return std::isfinite(sides.other.items[item].nearest); });
  // A kind that was unpaired while the runs still agreed is one that NEW does not dump.
  std::unordered_map<std::uint32_t, std::uint32_t> first_unpaired;
  for (const std::uint32_t item : ref) first_unpaired.try_emplace(sides.ref.items[item].kind, item);
  for (std::size_t i = 0; i < found.before.size(); ++i) {
    const Link* from = found.before[i];
    const Link* to = i + 1 < found.before.size() ? found.before[i + 1] : found.after;
    const Items partners = between(sides.other, other, from, to, &Link::other);
    for (const std::uint32_t item : between(sides.ref, ref, from, to, &Link::ref)) {
      if (first_unpaired.at(sides.ref.items[item].kind) != item) continue;
      if (auto link =
              best_partner(sides, item, partners, from != nullptr ? from->form : nullptr, banned))
        return link;
    }
  }
  return std::nullopt;
}

std::vector<Link> link_remaining_results(Sides& sides, const std::vector<Link>& links,
                                         const std::vector<Link>& likenesses) {
  if (!last_result(sides.ref.run) || links.empty()) return {};
  const std::vector<Link> known = both(links, likenesses);
  const Items ref = unlinked(sides.ref, known, &Link::ref);
  Items other = unlinked(sides.other, known, &Link::other);
  std::vector<Link> found;
  const auto link_to_last = [&](std::uint32_t item, const Items& partners) {
    if (!std::ranges::binary_search(ref, item)) return;
    const std::uint32_t twin = first_twin(sides, ref, item);
    if (std::ranges::count(found, twin, &Link::ref) + std::ranges::count(links, twin, &Link::ref) >
        0)
      return;
    for (auto partner = partners.rbegin(); partner != partners.rend(); ++partner) {
      if (!std::ranges::binary_search(other, *partner) || !sides.could_pair(item, *partner))
        continue;
      const Form* form = form_of_result(sides, sides.ref.shape(item), sides.other.shape(*partner));
      if (form == nullptr) continue;
      found.push_back({twin, *partner, form, NAN, PairedBy::order});
      std::erase(other, found.back().other);
      return;
    }
  };
  const Results wanted = results_of(sides.ref.run);
  const Items main = sides.ref.items_for(wanted.main);
  for (auto item = main.rbegin(); item != main.rend(); ++item) {
    const auto is_as_wide = [&](const Link& link) {
      const Shape& shape = sides.ref.shape(link.ref);
      return !shape.empty() && shape.back() == sides.ref.shape(*item).back();
    };
    if (std::ranges::none_of(links, is_as_wide)) link_to_last(*item, Items(other));
  }
  const Items offered = sides.other.items_for(results_of(sides.other.run).minor);
  const Items minor = sides.ref.items_for(wanted.minor);
  for (auto item = minor.rbegin(); item != minor.rend(); ++item) link_to_last(*item, offered);
  return found;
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
