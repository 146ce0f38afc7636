#include "src/diff/by_value/choose_forms.hpp"

#include <algorithm>
#include <map>
#include <unordered_map>

#include "src/base/text.hpp"
#include "src/diff/by_value/constants.hpp"

namespace numcheck::by_value {
namespace {

struct Ballot {
  std::vector<Link*> members;
  std::vector<const Form*> votes;
};

/// One name on both sides means one tensor, so NEW may not hold just a part of it.
std::vector<const Form*> forms_for(Sides& sides, const Link& link) {
  std::vector<const Form*> forms =
      sides.forms.between(sides.ref.shape(link.ref), sides.other.shape(link.other));
  if (link.basis == PairedBy::name)
    std::erase_if(forms, [](const Form* f) { return f->splits_ref; });
  return forms;
}

/// Where no member is a likeness, a few are tried in every form. Each votes for its nearest ones.
void try_all_forms(Sides& sides, std::vector<Ballot>& ballots) {
  constexpr std::size_t kMostVoters = 8;
  std::vector<Link> trials;
  std::vector<std::pair<Ballot*, std::size_t>> ends;
  for (Ballot& ballot : ballots) {
    if (!ballot.votes.empty()) continue;
    for (std::size_t i = 0; i < std::min(ballot.members.size(), kMostVoters); ++i) {
      const Link& link = *ballot.members[i];
      for (const Form* form : forms_for(sides, link))
        trials.push_back({link.ref, link.other, form});
      ends.emplace_back(&ballot, trials.size());
    }
  }
  sides.measure(trials);
  std::size_t begin = 0;
  for (const auto& [ballot, end] : ends) {
    const auto own = std::span(trials).subspan(begin, end - begin);
    begin = end;
    double nearest = kRelated;
    for (const Link& trial : own) nearest = std::min(nearest, trial.distance);
    for (const Link& trial : own) {
      if (trial.distance == nearest) ballot->votes.push_back(trial.form);
    }
  }
}

/// A format that prescribes an order of rows leaves no choice: with transformers' order in such a
/// file, the values are the same and the model is wrong.
const Form* prescribed_form(Sides& sides, const Link& link) {
  const std::uint64_t in_ref = sides.ref.run.interleaved_head;
  const std::uint64_t in_other = sides.other.run.interleaved_head;
  if ((in_ref == 0) == (in_other == 0)) return nullptr;
  const Name name =
      (in_ref == 0 ? sides.ref.tensor(link.ref) : sides.other.tensor(link.other)).name;
  const Shape& shape = sides.ref.shape(link.ref);
  if ((!contains(name, "q_proj") && !contains(name, "k_proj")) || shape.empty() ||
      shape != sides.other.shape(link.other) || shape[0] % (in_ref + in_other) != 0)
    return nullptr;
  return sides.forms.make({.interleave = in_other, .ref_interleave = in_ref}, shape, shape);
}

}  // namespace

void choose_forms(Sides& sides, std::vector<Link>& links) {
  std::map<std::tuple<std::uint32_t, Shape, Shape>, std::size_t> places;
  std::vector<Ballot> ballots;
  for (Link& link : links) {
    if (link.is_given) continue;
    const auto place = places.try_emplace(
        {link.group, sides.ref.shape(link.ref), sides.other.shape(link.other)}, ballots.size());
    if (place.second) ballots.emplace_back();
    Ballot& ballot = ballots[place.first->second];
    ballot.members.push_back(&link);
    if (link.form != nullptr) ballot.votes.push_back(link.form);
  }
  try_all_forms(sides, ballots);
  std::unordered_map<Name, std::size_t> in_run;
  for (const Ballot& ballot : ballots) {
    for (const Form* form : ballot.votes) ++in_run[form->text];
  }
  for (const Ballot& ballot : ballots) {
    const Link& first = *ballot.members[0];
    const auto support = [&](const Form* form) {
      // What its own members cannot tell, the rest of the run does. A slice needs some evidence.
      return std::tuple(std::ranges::count(ballot.votes, form), form->text.empty(),
                        in_run[form->text]);
    };
    const bool is_unanimous =
        !ballot.votes.empty() &&
        std::ranges::count(ballot.votes, ballot.votes[0]) == std::ssize(ballot.votes);
    std::vector<const Form*> forms =
        is_unanimous ? std::vector{ballot.votes[0]} : forms_for(sides, first);
    std::erase_if(forms,
                  [&](const Form* form) { return support(form) == decltype(support(form)){}; });
    const Form* chosen = forms.empty() ? nullptr : std::ranges::max(forms, {}, support);
    for (Link* link : ballot.members) {
      const Form* prescribed = prescribed_form(sides, *link);
      link->form = prescribed != nullptr ? prescribed : chosen;
    }
  }
  std::erase_if(
      links, [](const Link& link) { return link.form == nullptr && link.basis != PairedBy::name; });
}

}  // namespace numcheck::by_value
