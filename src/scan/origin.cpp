// Positions say little across ranks: rings start at different frames, and pipeline stages share no
// layer. So ranks are compared by which of each other's first bad tensors they still had clean.

#include "src/scan/origin.hpp"

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

#include "src/scan/judge.hpp"

namespace numcheck {
namespace {

using State = RankSummary::State;
/// A place in a pass, which ranks share.
using Point = std::tuple<Label, std::string_view, std::uint32_t>;

Point point_of(const Tensor& tensor) { return {tensor.batch, tensor.name, tensor.call}; }

/// Ranks that went bad in the same way.
struct Party {
  Answer answer;  ///< Of its first rank.
  std::vector<Label> ranks;
  std::size_t abnormal = 0;
  /// An earlier stage of a pipeline gave it the value.
  bool was_handed = false;
};

class OriginFinder {
 public:
  explicit OriginFinder(const Trace& trace) : trace_(trace), tensors_(trace.run.tensors) {
    form_parties();
    for (const Party& party : parties_) twins_[point(party)];
    for (std::size_t i = 0; i < tensors_.size(); ++i) {
      const auto twins = twins_.find(point_of(tensors_[i]));
      if (twins != twins_.end() && !tensors_[i].error) twins->second.emplace(tensors_[i].rank, i);
      if (holds_floats(tensors_[i]) && tensors_[i].role != Role::weight &&
          !is_gradient(tensors_[i].role))
        last_forward_[{tensors_[i].batch, tensors_[i].rank}] = i;
      if (trace.checks[i].abnormal()) bad_ranks_[tensors_[i].batch].insert(tensors_[i].rank);
    }
    for (Party& party : parties_) {
      party.was_handed = std::ranges::any_of(
          parties_, [&](const Party& giver) { return hands_over(giver, party); });
    }
  }

  [[nodiscard]] Origin find() const {
    const Party& first = *std::ranges::min_element(
        parties_, {}, [&](const Party& party) { return lateness(party); });
    Origin origin{first.answer};
    origin.answer.culprit.history = find_history(trace_, first.answer.culprit.tensor);
    for (const Party& party : parties_) {
      State state = made_its_own(party, first) ? State::made : State::received;
      if (&party == &first) state = could_be_one_copy(party) ? State::undecided : State::made;
      for (const Label rank : party.ranks) {
        origin.parts[rank] = {state, twin(party, rank).value_or(party.answer.culprit.tensor)};
      }
    }
    return origin;
  }

 private:
  /// In a trusted order the first bad tensor tells the way. Otherwise it takes all of that batch's.
  void form_parties() {
    struct Onset {
      std::size_t first = 0, count = 0, signature = 0;
    };
    std::map<Label, Onset> onsets;
    for (std::size_t i = 0; i < tensors_.size(); ++i) {
      if (!trace_.checks[i].abnormal()) continue;
      Onset& onset = onsets.try_emplace(tensors_[i].rank, Onset{i}).first->second;
      if (tensors_[i].batch != tensors_[onset.first].batch) continue;
      ++onset.count;
      // A frame's output may be listed before the input that spoiled it.
      if (!trace_.run.order_trusted ||
          trace_.frames.number_of(i) == trace_.frames.number_of(onset.first)) {
        onset.signature += hash_of(tensors_[i].name);
      }
    }
    std::map<std::pair<Point, std::size_t>, std::size_t> known;
    for (const auto& [rank, onset] : onsets) {
      const auto place =
          known.try_emplace({point_of(tensors_[onset.first]), onset.signature}, parties_.size());
      if (place.second) parties_.push_back({find_culprit(trace_, onset.first), {}, onset.count});
      parties_[place.first->second].ranks.push_back(rank);
    }
  }

  [[nodiscard]] const Tensor& culprit(const Party& party) const {
    return tensors_[party.answer.culprit.tensor];
  }
  [[nodiscard]] Point point(const Party& party) const { return point_of(culprit(party)); }

  /// The party's first bad tensor, as `rank` has it.
  [[nodiscard]] std::optional<std::size_t> twin(const Party& party, Label rank) const {
    const auto& twins = twins_.at(point(party));
    const auto found = twins.find(rank);
    return found == twins.end() ? std::nullopt : std::optional(found->second);
  }

  [[nodiscard]] bool passed(const Party& walker, const Party& place) const {
    const auto own = twin(place, walker.ranks.front());
    return own && !trace_.checks[*own].abnormal();
  }

  [[nodiscard]] bool spares_a_rank(const Party& party) const {
    return std::ranges::any_of(twins_.at(point(party)), [&](const auto& twin) {
      return !trace_.checks[twin.second].abnormal();
    });
  }

  [[nodiscard]] static bool is_bad_from_the_start(const Party& party) {
    const Culprit& found = party.answer.culprit;
    return found.cause == Cause::input || (found.cause == Cause::unknown && !found.previous);
  }

  /// Stages may number their layers alike, and the giver then seems to have passed the taker's.
  [[nodiscard]] bool hands_over(const Party& giver, const Party& taker) const {
    if (!is_bad_from_the_start(taker) || is_bad_from_the_start(giver) ||
        culprit(giver).batch != culprit(taker).batch || giver.ranks.front() > taker.ranks.front())
      return false;
    if (taker.answer.culprit.cause == Cause::input && created_alone(giver)) return true;
    // Both hold the result of one collective, and so run side by side.
    if (has_alike(giver, taker.ranks.front())) return false;
    const auto last = last_forward_.find({culprit(giver).batch, giver.ranks.front()});
    const Statistics taken = trace_.result(taker.answer.culprit.tensor).statistics;
    // Tensors without a finite value all look alike.
    return last != last_forward_.end() && is_known(taken.max) &&
           look_alike(trace_.result(last->second).statistics, taken);
  }

  [[nodiscard]] bool follows(const Party& later, const Party& earlier) const {
    if (culprit(later).batch != culprit(earlier).batch || earlier.was_handed) return false;
    if (point(later) == point(earlier)) return later.abnormal < earlier.abnormal;
    return passed(later, earlier) && !passed(earlier, later);
  }

  /// Failing direct evidence: a pipeline's next stage gets the value as its first input, and a
  /// collective spoils many ranks at once.
  [[nodiscard]] std::tuple<Label, bool, bool, bool, bool, std::size_t, std::size_t> lateness(
      const Party& party) const {
    return {
        culprit(party).batch,
        party.was_handed,
        std::ranges::any_of(parties_, [&](const Party& other) { return follows(party, other); }),
        is_gradient(culprit(party).role),
        is_bad_from_the_start(party),
        party.ranks.size(),
        party.answer.culprit.tensor};
  }

  [[nodiscard]] bool has_alike(const Party& party, Label rank) const {
    const auto own = twin(party, rank);
    return own && look_alike(trace_.result(*own).statistics,
                             trace_.result(party.answer.culprit.tensor).statistics);
  }

  /// A bad weight that all share spoils the same places of otherwise different tensors.
  [[nodiscard]] bool could_be_one_copy(const Party& party) const {
    const CheckedTensor model = trace_.result(party.answer.culprit.tensor);
    const auto is_spoiled_alike = [&](Label rank) {
      const auto own = twin(party, rank);
      return own && model.first_bad() && trace_.result(*own).first_bad() == model.first_bad() &&
             trace_.result(*own).statistics.non_finite() == model.statistics.non_finite();
    };
    return party.ranks.size() > 1 && std::ranges::all_of(party.ranks, [&](Label rank) {
             return has_alike(party, rank) || is_spoiled_alike(rank);
           });
  }

  /// A layer with a collective inside also seems to create the value, but it spares no rank.
  [[nodiscard]] bool created_alone(const Party& party) const {
    return party.answer.culprit.cause == Cause::created && party.ranks.size() == 1 &&
           spares_a_rank(party);
  }

  [[nodiscard]] bool made_its_own(const Party& party, const Party& first) const {
    // No other rank then had it to give, unless by way of the last step's gradients.
    const bool is_alone_in_its_batch = bad_ranks_.at(culprit(party).batch).size() == 1 &&
                                       party.answer.culprit.cause != Cause::weight &&
                                       spares_a_rank(party);
    return is_alone_in_its_batch ||
           (created_alone(party) && !has_alike(party, first.ranks.front()));
  }

  const Trace& trace_;
  const std::vector<Tensor>& tensors_;
  std::vector<Party> parties_;
  std::map<Point, std::map<Label, std::size_t>> twins_;
  /// By batch and rank.
  std::map<std::pair<Label, Label>, std::size_t> last_forward_;
  /// By batch.
  std::map<Label, std::set<Label>> bad_ranks_;
};

}  // namespace

Origin find_origin(const Trace& trace) { return OriginFinder(trace).find(); }

}  // namespace numcheck
