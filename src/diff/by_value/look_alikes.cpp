#include "src/diff/by_value/look_alikes.hpp"

#include <algorithm>
#include <map>
#include <unordered_set>

#include "src/diff/by_value/constants.hpp"
#include "src/diff/rule/constants.hpp"

namespace numcheck::by_value {
namespace {

double median(std::span<const double> some) {
  std::vector<double> values(some.begin(), some.end());
  const auto middle = values.begin() + std::ssize(values) / 2;
  std::ranges::nth_element(values, middle);
  return *middle;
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
  Levels(const Sides& sides, const std::vector<Link>& links, Precision known) {
    const std::optional<std::size_t> result = last_result(sides.ref.run);
    std::unordered_set<std::size_t> seen;
    std::vector<Precision> shown;
    for (const Link& link : links) {
      if (link.form != nullptr && !std::isnan(link.distance) &&
          is_activation(sides.ref.tensor(link.ref))) {
        const Sample& sample = sides.ref.sample(link.ref, link.form->ref);
        if (sides.ref.items[link.ref].tensor == result) at_result_ = link.distance;
        // An input that repeats an earlier output is no new evidence.
        if (sample.tells_apart() && seen.insert(sample.hash).second) {
          distances_.push_back(link.distance);
          shown.push_back(std::max(sample.precision,
                                   sides.other.sample(link.other, link.form->other).precision));
        }
      }
      ends_.push_back(distances_.size());
    }
    // Under autocast, only some of the tensors are narrow.
    std::ranges::sort(shown, std::greater{});
    roundoff_ = rule::roundoff(
        std::max({known, Precision::f32, shown.empty() ? known : shown[shown.size() / 5]}));
  }

  /// The error after a link, if that is no more than rounding.
  [[nodiscard]] std::optional<double> calm_after(std::size_t link) const {
    const std::size_t end = ends_[link], begin = link == 0 ? 0 : ends_[link - 1];
    const auto before = std::span(distances_).first(begin).last(std::min(begin, kWindow));
    const auto after =
        std::span(distances_).subspan(end, std::min(distances_.size() - end, kWindow));
    const double usual =
        std::clamp(before.empty() ? 0 : median(before), roundoff_, kMostCalmRoundings * roundoff_);
    const double level = after.empty() ? at_result_ : std::min(median(after), at_result_);
    if (level > kCalm * usual) return std::nullopt;
    return std::max(level, roundoff_);
  }

 private:
  /// Of the links with values that were not seen before, and how many of those each link ends.
  std::vector<double> distances_;
  std::vector<std::size_t> ends_;
  double at_result_ = INFINITY;
  double roundoff_ = 0;
};

}  // namespace

std::vector<Link> find_look_alikes(Sides& sides, std::vector<Link>& links,
                                   const std::vector<Link>& likenesses, Precision precision) {
  measure_what_matters(sides, links);
  if (!last_result(sides.ref.run)) return {};
  const Levels levels(sides, links, precision);
  const auto has_better = [&](const Link& link) {
    const auto own = std::ranges::lower_bound(likenesses, link.ref, {}, &Link::ref);
    return own != likenesses.end() && own->ref == link.ref && kCalm * own->distance < link.distance;
  };
  enum class Finding : std::uint8_t { unknown, agrees, stands_out, is_wrong };
  std::vector<Finding> findings(links.size());
  struct Tally {
    std::size_t agree = 0, stand_out = 0;
  };
  std::map<std::uint32_t, Tally> tallies;
  for (std::size_t i = 0; i < links.size(); ++i) {
    const Link& link = links[i];
    const Role role = sides.ref.tensor(link.ref).role;
    if (link.is_given || role == Role::weight || is_gradient(role)) continue;
    const std::optional<double> level = levels.calm_after(i);
    if (!level) continue;
    if (link.distance <= std::max(kCalm * *level, std::sqrt(kLookAlike * *level))) {
      findings[i] = Finding::agrees;
      ++tallies[link.group].agree;
    } else {
      const bool is_wrong = link.distance > kBeyondDamping * *level || has_better(link);
      findings[i] = is_wrong ? Finding::is_wrong : Finding::stands_out;
      ++tallies[link.group].stand_out;
    }
  }
  // A template of look-alikes is one after a bug too, where the level can no longer tell.
  std::vector<Link> look_alikes;
  for (std::size_t i = 0; i < links.size(); ++i) {
    const Tally& tally = tallies[links[i].group];
    const bool is_vetoed = tally.stand_out > 0 && tally.stand_out >= tally.agree;
    if (findings[i] == Finding::is_wrong ||
        (is_vetoed && findings[i] != Finding::agrees && !links[i].is_given))
      look_alikes.push_back(links[i]);
  }
  return look_alikes;
}

}  // namespace numcheck::by_value
