#include "src/diff/by_value/look_alikes.hpp"

#include <algorithm>
#include <map>
#include <unordered_map>
#include <utility>

#include "src/diff/by_value/constants.hpp"
#include "src/diff/rule/constants.hpp"

namespace numcheck::by_value {
namespace {

double nth(std::span<const double> some, std::size_t place) {
  std::vector<double> values(some.begin(), some.end());
  std::ranges::nth_element(values, values.begin() + static_cast<std::ptrdiff_t>(place));
  return values[place];
}

/// The given links matter only around the others, and at the end.
void measure_what_matters(Sides& sides, std::vector<Link>& links) {
  constexpr std::size_t kReach = 4 * kWindow;
  std::vector<std::size_t> places;
  for (std::size_t i = 0; i < links.size(); ++i) {
    if (links[i].is_given && i + 1 < links.size()) continue;
    const std::size_t from =
        std::max(i - std::min(i, kReach), places.empty() ? 0 : places.back() + 1);
    for (std::size_t k = from; k < std::min(links.size(), i + kReach); ++k) places.push_back(k);
  }
  std::vector<Link> measured;
  measured.reserve(places.size());
  for (const std::size_t i : places) measured.push_back(links[i]);
  sides.measure(measured);
  for (std::size_t i = 0; i < places.size(); ++i) links[places[i]] = measured[i];
}

/// How the error runs through the forward pass.
class Levels {
 public:
  Levels(const Sides& sides, const std::vector<Link>& links,
         const std::vector<std::uint32_t>& results, Precision known) {
    std::optional<double> worst_result;
    std::unordered_map<std::size_t, std::size_t> first_seen;
    std::vector<Precision> shown;
    for (const Link& link : links) {
      if (link.form != nullptr && !std::isnan(link.distance) &&
          is_activation(sides.ref.tensor(link.ref))) {
        const Sample& sample = sides.ref.sample(link.ref, link.form->ref);
        // An input that repeats an earlier output is no new evidence.
        const auto [first, is_new] = first_seen.try_emplace(sample.hash, ends_.size());
        if (std::ranges::binary_search(results, link.ref)) {
          worst_result = std::max(worst_result.value_or(0), link.distance);
          results_made_ = std::max(results_made_, first->second);
        }
        if (sample.tells_apart && is_new) {
          distances_.push_back(link.distance);
          shown.push_back(std::max(sample.precision,
                                   sides.other.sample(link.other, link.form->other).precision));
        }
      }
      ends_.push_back(distances_.size());
    }
    at_result_ = worst_result.value_or(INFINITY);
    // Under autocast, only some of the tensors are narrow.
    std::ranges::sort(shown, std::greater{});
    roundoff_ = rule::roundoff(
        std::max({known, Precision::f32, shown.empty() ? known : shown[shown.size() / 5]}));
  }

  struct Calm {
    double level;
    /// Only the next few pairs are that calm, and they may lie on a branch beside the link.
    bool is_brief;
  };

  /// The error after a link, if that is no more than rounding.
  [[nodiscard]] std::optional<Calm> calm_after(std::size_t link) const {
    const std::size_t end = ends_[link], begin = link == 0 ? 0 : ends_[link - 1];
    const auto before = std::span(distances_).first(begin).last(std::min(begin, kWindow));
    const auto after =
        std::span(distances_).subspan(end, std::min(distances_.size() - end, kWindow));
    const double highest = kCalm * std::clamp(before.empty() ? 0 : nth(before, before.size() / 2),
                                              roundoff_, kMostCalmRoundings * roundoff_);
    if (link < results_made_ && at_result_ <= highest) {
      const double level =
          after.empty() ? at_result_ : std::min(nth(after, after.size() / 2), at_result_);
      return Calm{std::max(level, roundoff_), false};
    }
    // After the end of a branch that is wrong, such as an encoder, another may begin that is right.
    const bool ends_branch =
        before.size() >= kMostBeside && nth(before.last(kMostBeside), 0) > highest;
    if (after.empty() || ends_branch) return std::nullopt;
    const double lasting = nth(after, after.size() / 2);
    const double brief = after.size() > kMostBeside ? nth(after, kMostBeside) : INFINITY;
    if (std::min(lasting, brief) > highest) return std::nullopt;
    return Calm{std::max(lasting <= highest ? lasting : brief, roundoff_), lasting > highest};
  }

 private:
  /// Of the links with values that were not seen before, and how many of those each link ends.
  std::vector<double> distances_;
  std::vector<std::size_t> ends_;
  /// The worst of the run's results, which speaks only for the links before they were computed.
  double at_result_ = INFINITY;
  std::size_t results_made_ = 0;
  double roundoff_ = 0;
};

/// A template may name a tensor that is not the one with the same values. That is a bug if two
/// tensors have changed places, and otherwise a template that does not hold in this block.
std::vector<bool> find_misled(const std::vector<Link>& links, const std::vector<Link>& likenesses) {
  using Part = std::pair<std::uint32_t, const Places*>;
  const auto part_of = [](const Link& link) {
    return Part(link.other, link.form->steps.slice.empty() ? nullptr : link.form->other);
  };
  // For each tensor of NEW, the distance of the link that fits it best.
  std::map<Part, double> best;
  for (const Link& link : links) {
    if (link.form == nullptr || link.is_given) continue;
    double& known = best.try_emplace(part_of(link), link.distance).first->second;
    known = std::min(known, link.distance);
  }
  const auto is_misled = [&](const Link& link) {
    if (link.form == nullptr || link.is_given) return false;
    if (kCalm * best.at(part_of(link)) < link.distance) return true;
    const auto own = std::ranges::lower_bound(likenesses, link.ref, {}, &Link::ref);
    if (own == likenesses.end() || own->ref != link.ref || own->form->splits_ref ||
        own->other == link.other || kCalm * own->distance >= link.distance)
      return false;
    const auto holder = best.find(part_of(*own));
    return holder == best.end() || holder->second <= kCalm * own->distance;
  };
  std::vector<bool> misled;
  std::ranges::transform(links, std::back_inserter(misled), is_misled);
  return misled;
}

bool stands_out(const Sides& sides, const Link& link, const Levels::Calm& calm) {
  if (link.distance <= std::max(kCalm * calm.level, std::sqrt(kLookAlike * calm.level)))
    return false;
  if (!calm.is_brief || link.form == nullptr) return true;
  // A norm hides a wrong factor from the layers behind it, but not from the residual stream.
  return link.distance <= kRelated &&
         !differ_by_factor(sides.ref.sample(link.ref, link.form->ref),
                           sides.other.sample(link.other, link.form->other));
}

/// What the links of one template show where the error is calm.
struct Tally {
  /// The distances of those that do not stand out.
  std::vector<double> others;
  std::size_t standing_out = 0;
  double least_out = INFINITY;

  /// Look-alikes are about as far apart in every block, though a high level may hide that.
  [[nodiscard]] bool speaks_for_it(double distance) const { return kCalm * distance < least_out; }
  [[nodiscard]] bool is_vetoed() const {
    return std::cmp_greater(standing_out, std::ranges::count_if(others, [&](double each) {
                              return speaks_for_it(each);
                            }));
  }
};

}  // namespace

std::vector<Link> find_look_alikes(Sides& sides, std::vector<Link>& links,
                                   const std::vector<Link>& likenesses, Precision precision) {
  measure_what_matters(sides, links);
  if (!last_result(sides.ref.run)) return {};
  const std::vector<std::uint32_t> results = sides.ref.items_for(results_of(sides.ref.run).main);
  const Levels levels(sides, links, results, precision);
  const std::vector<bool> misled = find_misled(links, likenesses);
  std::vector<bool> is_wrong(links.size());
  std::map<std::uint32_t, Tally> tallies;
  for (std::size_t i = 0; i < links.size(); ++i) {
    const Link& link = links[i];
    const Role role = sides.ref.tensor(link.ref).role;
    if (link.is_given || role == Role::weight || is_gradient(role)) continue;
    is_wrong[i] = misled[i];
    if (std::ranges::binary_search(results, link.ref)) continue;
    const std::optional<Levels::Calm> calm = levels.calm_after(i);
    Tally& tally = tallies[link.group];
    if (!calm || !stands_out(sides, link, *calm)) {
      tally.others.push_back(link.distance);
      continue;
    }
    ++tally.standing_out;
    tally.least_out = std::min(tally.least_out, link.distance);
    if (!calm->is_brief && link.distance > std::max(kRelated, kBeyondDamping * calm->level))
      is_wrong[i] = true;
  }
  // A template of look-alikes is one after a bug too, where the level can no longer tell.
  std::erase_if(tallies, [](const auto& entry) { return !entry.second.is_vetoed(); });
  std::vector<Link> look_alikes;
  for (std::size_t i = 0; i < links.size(); ++i) {
    const auto vetoed = tallies.find(links[i].group);
    if (is_wrong[i] || (vetoed != tallies.end() && !links[i].is_given &&
                        !vetoed->second.speaks_for_it(links[i].distance)))
      look_alikes.push_back(links[i]);
  }
  return look_alikes;
}

}  // namespace numcheck::by_value
