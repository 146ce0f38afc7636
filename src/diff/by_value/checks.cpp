#include "src/diff/by_value/checks.hpp"

#include <algorithm>
#include <unordered_map>

#include "src/diff/by_value/constants.hpp"
#include "src/diff/by_value/likenesses.hpp"

namespace numcheck {
namespace {

using namespace by_value;

std::vector<Couple> couples_of(std::span<const Match> matches) {
  std::vector<Couple> couples;
  couples.reserve(matches.size());
  for (const Match& match : matches) couples.emplace_back(match.ref, match.other);
  return couples;
}

/// A partner that is so many times nearer is the true one.
constexpr double kPlainlyNearer = 10;

}  // namespace

std::vector<double> distances(const Run& ref, const Run& other, const std::vector<Couple>& couples,
                              int threads) {
  Forms forms;
  Samples a(ref), b(other);
  std::vector<double> found(couples.size(), NAN);
  std::vector<const Places*> places(couples.size());
  for (std::size_t i = 0; i < couples.size(); ++i) {
    const Tensor &one = ref.tensors[couples[i].first], &two = other.tensors[couples[i].second];
    if (!can_be_sampled(one) || !can_be_sampled(two)) continue;
    found[i] = INFINITY;
    if (element_count(one.shape) != element_count(two.shape)) continue;
    places[i] = forms.whole(element_count(one.shape));
    a.want(couples[i].first, places[i]);
    b.want(couples[i].second, places[i]);
  }
  a.read(threads);
  b.read(threads);
  for (std::size_t i = 0; i < couples.size(); ++i) {
    if (places[i] != nullptr)
      found[i] = distance(a.of(couples[i].first, places[i]), b.of(couples[i].second, places[i]));
  }
  return found;
}

bool values_bear_out(const Run& ref, const Run& other, std::span<const Match> matches,
                     const Pairing& before, const Mapping& mapping, int threads) {
  const std::vector<double> apart = distances(ref, other, couples_of(matches), threads);
  if (std::ranges::all_of(apart, [](double each) { return each > kRelated; })) return false;
  if (std::ranges::none_of(apart, [](double each) { return each > 0; })) return true;
  Sides sides(ref, other, before, mapping, threads);
  std::unordered_map<std::uint32_t, double> for_ref, for_other;
  for (const Link& link : find_likenesses(sides)) {
    for_ref.emplace(sides.ref.items[link.ref].tensor, link.distance);
    for_other.emplace(sides.other.items[link.other].tensor, link.distance);
  }
  for (std::size_t i = 0; i < matches.size(); ++i) {
    const auto is_nearer = [&](const auto& nearest, std::uint32_t tensor) {
      return nearest.contains(tensor) && kPlainlyNearer * nearest.at(tensor) < apart[i];
    };
    if (is_nearer(for_ref, matches[i].ref) || is_nearer(for_other, matches[i].other)) return false;
  }
  return true;
}

void stop_at_slip(const Run& ref, const Run& other, Pairing& pairing, int threads) {
  constexpr double kBeyondRounding = 1e-3;
  std::vector<Match>& matches = pairing.matches;
  // Each match as it is, with NEW's next tensor, and with REF's.
  std::vector<Couple> couples;
  const auto next = [](const Run& run, std::uint32_t i) {
    return i + 1 < run.tensors.size() && run.tensors[i + 1].pass() == run.tensors[i].pass() ? i + 1
                                                                                            : i;
  };
  for (const Match& match : matches) {
    couples.insert(couples.end(), {{match.ref, match.other},
                                   {match.ref, next(other, match.other)},
                                   {next(ref, match.ref), match.other}});
  }
  const std::vector<double> apart = distances(ref, other, couples, threads);
  const auto is_better = [&](std::size_t i, std::size_t shift) {
    const double own = apart[3 * i], shifted = apart[3 * i + shift];
    return own > kBeyondRounding && shifted <= kRelated && kPlainlyNearer * shifted < own;
  };
  for (std::size_t i = 0; i < matches.size(); ++i) {
    if (matches[i].rule != nullptr) continue;
    for (const std::size_t shift : {1, 2}) {
      // Two tensors that have changed places are a bug, and the pairs after them are right.
      const bool is_swap = is_better(i, 1) && is_better(i, 2);
      if (!is_better(i, shift) || is_swap) continue;
      const Tensor& extra =
          shift == 1 ? other.tensors[matches[i].other] : ref.tensors[matches[i].ref];
      pairing.errors.push_back(
          {.reason = {Topic::order_slipped, {extra.name.str(), shift == 1 ? "NEW" : "REF"}}});
      for (const Match& match : std::span(matches).subspan(i)) {
        pairing.only_in_ref.push_back(match.ref);
        pairing.only_in_new.push_back(match.other);
      }
      std::ranges::sort(pairing.only_in_ref);
      std::ranges::sort(pairing.only_in_new);
      return matches.resize(i);
    }
  }
}

}  // namespace numcheck
