#include "src/diff/by_value/templates.hpp"

#include <algorithm>
#include <map>

#include "src/base/text.hpp"
#include "src/diff/align/name_parts.hpp"
#include "src/diff/by_value/constants.hpp"

namespace numcheck::by_value {
namespace {

using Numbers = std::vector<std::int64_t>;
constexpr std::int64_t kAny = -1;

/// A number of NEW's name: `offset`, plus `step` times one of REF's.
struct Term {
  std::int64_t offset = 0, step = 0;
  std::size_t source = 0;

  auto operator<=>(const Term&) const = default;
};

struct Template {
  std::uint32_t ref_kind = 0, other_kind = 0;
  Numbers ref_numbers;  ///< Or kAny.
  std::vector<Term> terms;

  auto operator<=>(const Template&) const = default;

  [[nodiscard]] std::optional<Numbers> partner_of(const Numbers& numbers) const {
    const auto fits = [](std::int64_t own, std::int64_t given) {
      return own == kAny || own == given;
    };
    if (!std::ranges::equal(ref_numbers, numbers, fits)) return std::nullopt;
    Numbers partner;
    for (const Term& term : terms)
      partner.push_back(term.offset + term.step * numbers[term.source]);
    return partner;
  }
};

/// The free items of one kind.
struct Kind {
  std::map<Numbers, std::uint32_t> items;
  std::vector<bool> varies;
};

std::vector<Kind> kinds_of(const Offer& offer) {
  std::vector<Kind> kinds(offer.items.size());
  for (std::uint32_t i = 0; i < offer.items.size(); ++i) {
    const Item& item = offer.items[i];
    if (!item.is_free) continue;
    Kind& kind = kinds[item.kind];
    const Numbers& known = kind.items.empty() ? item.numbers : kind.items.begin()->first;
    kind.varies.resize(known.size());
    for (std::size_t k = 0; k < known.size(); ++k)
      kind.varies[k] = kind.varies[k] || known[k] != item.numbers[k];
    kind.items.emplace(item.numbers, i);
  }
  return kinds;
}

/// The 1 of "norm1" seldom counts blocks, as that of "layers.1" does.
bool frees_part_of_word(const Template& scheme, std::string_view name) {
  const SplitName parts = split_at_numbers(name);
  for (std::size_t k = 0; k < parts.numbers.size(); ++k) {
    const std::string_view before = parts.stretches[k];
    if (scheme.ref_numbers[k] == kAny && !before.empty() && is_letter(before.back())) return true;
  }
  return false;
}

/// One exact likeness outweighs many vague ones.
double weight_of(const Link& link) {
  constexpr double kExact = 1e-5;
  return std::pow(std::log10(std::max(link.distance, kExact)), 2);
}

/// A module and the one around it often return the same values. For each likeness, this is how far
/// its two tensors are from being the same one in their runs' lists of such repeats.
std::vector<std::int64_t> turns_apart(const Sides& sides, const std::vector<Link>& likenesses) {
  constexpr std::int64_t kOtherRole = 1000;
  std::map<std::pair<std::uint32_t, bool>, std::int64_t> with_ref, with_other;
  std::vector<std::int64_t> apart;
  for (const Link& link : likenesses) {
    const bool ref_comes_in = is_incoming(sides.ref.tensor(link.ref).role);
    const bool other_comes_in = is_incoming(sides.other.tensor(link.other).role);
    const std::int64_t ref_turn = with_other[{link.other, ref_comes_in}]++;
    const std::int64_t other_turn = with_ref[{link.ref, other_comes_in}]++;
    apart.push_back(std::abs(ref_turn - other_turn) +
                    (ref_comes_in == other_comes_in ? 0 : kOtherRole));
  }
  return apart;
}

class Election {
 public:
  /// The positions of the likenesses that a template makes, in rising order.
  using Voters = std::set<std::size_t>;

  Election(const Sides& sides, const std::vector<Link>& likenesses)
      : sides_(sides),
        likenesses_(likenesses),
        ref_kinds_(kinds_of(sides.ref)),
        other_kinds_(kinds_of(sides.other)) {
    for (std::size_t i = 0; i < likenesses.size(); ++i) {
      vote_for_same_numbers(i);
      vote_for_steps(i);
    }
  }

  [[nodiscard]] const std::map<Template, Voters>& votes() const { return votes_; }

  /// Empty if more of its tensors are clearly like others than voted for it.
  [[nodiscard]] std::vector<Link> links_of(const Template& scheme, const Voters& voters) const {
    const Link& example = likenesses_[*voters.begin()];
    if (std::ranges::count(scheme.ref_numbers, kAny) == 0) return {example};
    const auto is_stepped = [](const Term& term) {
      return term.step > 1 || (term.step == 1 && term.offset != 0);
    };
    if (voters.size() < kVotesForStep && std::ranges::any_of(scheme.terms, is_stepped)) return {};
    if (voters.size() == 1 && frees_part_of_word(scheme, sides_.ref.items[example.ref].name))
      return {};
    std::vector<Link> links;
    std::size_t against = 0;
    const auto& offered = other_kinds_[scheme.other_kind].items;
    for (const auto& [numbers, item] : ref_kinds_[scheme.ref_kind].items) {
      const std::optional<Numbers> wanted = scheme.partner_of(numbers);
      const auto partner = wanted ? offered.find(*wanted) : offered.end();
      if (partner == offered.end() || !sides_.could_pair(item, partner->second)) continue;
      const auto [link, is_contradicted] = check({item, partner->second}, example);
      links.push_back(link);
      if (is_contradicted && ++against > voters.size()) return {};
    }
    return links;
  }

 private:
  /// The likeness of those items if there is one, and else whether REF's has a much better one.
  [[nodiscard]] std::pair<Link, bool> check(const Link& link, const Link& example) const {
    double nearest = INFINITY;
    for (auto own = std::ranges::lower_bound(likenesses_, link.ref, {}, &Link::ref);
         own != likenesses_.end() && own->ref == link.ref; ++own) {
      if (own->other == link.other) return {*own, false};
      if (!own->form->splits_ref) nearest = std::min(nearest, own->distance);
    }
    return {link, 2 * nearest < sides_.distance_of({link.ref, link.other, example.form})};
  }

  [[nodiscard]] Template only(const Link& link) const {
    const Item &ref = sides_.ref.items[link.ref], &other = sides_.other.items[link.other];
    Template scheme{ref.kind, other.kind, ref.numbers};
    for (const std::int64_t number : other.numbers) scheme.terms.push_back({number});
    return scheme;
  }

  /// Each number of NEW's name is fixed, or follows one of REF's that is the same here.
  void vote_for_same_numbers(std::size_t voter) {
    constexpr std::size_t kMostReadings = 64;
    const Template fixed = only(likenesses_[voter]);
    std::vector<Template> readings = {fixed};
    for (std::size_t k = 0; k < fixed.terms.size(); ++k) {
      if (!other_kinds_[fixed.other_kind].varies[k]) continue;
      const std::size_t known = readings.size();
      for (std::size_t source = 0; source < fixed.ref_numbers.size(); ++source) {
        if (!ref_kinds_[fixed.ref_kind].varies[source] ||
            fixed.ref_numbers[source] != fixed.terms[k].offset)
          continue;
        for (std::size_t i = 0; i < known && readings.size() < kMostReadings; ++i) {
          Template reading = readings[i];
          reading.ref_numbers[source] = kAny;
          reading.terms[k] = {0, 1, source};
          readings.push_back(std::move(reading));
        }
      }
    }
    for (const Template& reading : readings) votes_[reading].insert(voter);
  }

  /// A port may count from 1, or number its operators through all blocks.
  void vote_for_steps(std::size_t voter) {
    constexpr std::size_t kLookBack = 4;
    const Template fixed = only(likenesses_[voter]);
    for (std::size_t source = 0; source < fixed.ref_numbers.size(); ++source) {
      if (!ref_kinds_[fixed.ref_kind].varies[source]) continue;
      Template open{fixed.ref_kind, fixed.other_kind, fixed.ref_numbers};
      open.ref_numbers[source] = kAny;
      std::vector<std::size_t>& earlier = series_[open];
      for (const std::size_t before : earlier) {
        Template stepped = open;
        if (!fit_line(only(likenesses_[before]), fixed, source, stepped.terms)) continue;
        votes_[stepped].insert({before, voter});
      }
      if (earlier.size() == kLookBack) earlier.erase(earlier.begin());
      earlier.push_back(voter);
    }
  }

  static bool fit_line(const Template& from, const Template& to, std::size_t source,
                       std::vector<Term>& terms) {
    const std::int64_t run = to.ref_numbers[source] - from.ref_numbers[source];
    for (std::size_t k = 0; k < to.terms.size(); ++k) {
      const std::int64_t rise = to.terms[k].offset - from.terms[k].offset;
      if (run == 0 || rise % run != 0 || rise / run < 0) return false;
      terms.push_back({to.terms[k].offset - rise / run * to.ref_numbers[source], rise / run,
                       rise == 0 ? 0 : source});
    }
    return std::ranges::any_of(terms, [](const Term& term) { return term.step != 0; });
  }

  const Sides& sides_;
  const std::vector<Link>& likenesses_;
  std::vector<Kind> ref_kinds_, other_kinds_;
  std::map<Template, Voters> votes_;
  /// The latest voters that differ in just one of REF's numbers.
  std::map<Template, std::vector<std::size_t>> series_;
};

}  // namespace

Templates::Templates(const Sides& sides, const std::vector<Link>& likenesses,
                     std::uint32_t first_group)
    : ref_items_(sides.ref.items.size()) {
  const Election election(sides, likenesses);
  const std::vector<std::int64_t> apart = turns_apart(sides, likenesses);
  // Where NEW holds the same values twice, the names decide, then the plainer form, then the turn.
  using Merit = std::tuple<double, std::size_t, std::size_t, bool, std::int64_t>;
  std::vector<std::pair<Merit, Applied>> candidates;
  for (const auto& [scheme, voters] : election.votes()) {
    const Link& example = likenesses[*voters.begin()];
    Applied applied{example.form, election.links_of(scheme, voters)};
    if (applied.links.empty()) continue;
    double weight = 0;
    for (const std::size_t voter : voters) weight += weight_of(likenesses[voter]);
    const Merit merit{
        weight, applied.links.size(),
        shared_words(sides.ref.items[example.ref].name, sides.other.items[example.other].name),
        example.form->text.empty() && !example.form->steps.any_shape, -apart[*voters.begin()]};
    candidates.emplace_back(merit, std::move(applied));
  }
  std::ranges::stable_sort(candidates, std::greater{}, [](const auto& each) { return each.first; });
  for (auto& candidate : candidates) {
    for (Link& link : candidate.second.links) link.group = first_group + ranked_.size();
    ranked_.push_back(std::move(candidate.second));
  }
}

std::vector<Link> Templates::apply(const Banned& banned) const {
  std::vector<std::vector<const Form*>> taken(ref_items_);
  std::vector<Link> links;
  for (const Applied& applied : ranked_) {
    const auto is_other_part = [&](const Form* form) {
      return form->splits_ref && applied.form->splits_ref && form->text != applied.form->text;
    };
    for (const Link& link : applied.links) {
      if (banned.contains({link.ref, link.other}) ||
          !std::ranges::all_of(taken[link.ref], is_other_part))
        continue;
      taken[link.ref].push_back(applied.form);
      links.push_back(link);
    }
  }
  return links;
}

}  // namespace numcheck::by_value
