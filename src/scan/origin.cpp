// Positions say little across ranks: rings start at different frames, and pipeline stages share no
// layer. So ranks are compared by which of each other's first bad tensors they still had clean.

#include "src/scan/origin.hpp"

#include <algorithm>
#include <map>
#include <set>
#include <span>
#include <tuple>
#include <unordered_map>

#include "src/cause/search.hpp"
#include "src/classify/kinds.hpp"

namespace numcheck {
namespace {

using State = RankSummary::State;

/// Ranks that went bad in the same way.
struct RankGroup {
  FirstCause first;  ///< On its first rank.
  std::vector<Label> ranks;
  std::size_t abnormal = 0;
  /// An earlier stage of a pipeline gave it the value.
  bool was_handed = false;

  [[nodiscard]] Label rank() const { return ranks.front(); }
  [[nodiscard]] bool is_bad_from_the_start() const {
    return first.cause == Cause::input || (first.cause == Cause::unknown && !first.previous);
  }
};

/// A tensor at which some ranks first went bad, across all the ranks that have it.
struct Onset {
  std::map<Label, std::size_t> copies;
  bool spares_a_rank = false;
  /// Those that went bad here by themselves, and the most abnormal tensors that one of them has.
  std::vector<const RankGroup*> groups;
  std::size_t most_abnormal = 0;
};

class OriginFinder {
 public:
  OriginFinder(const Trace& trace, std::span<const TensorCheck> checks)
      : trace_(trace), checks_(checks) {
    form_groups();
    find_copies();
    follow_pipelines();
    for (const RankGroup& group : groups_) {
      if (group.was_handed) continue;
      Onset& onset = onsets_.at(place_of(group));
      onset.groups.push_back(&group);
      onset.most_abnormal = std::max(onset.most_abnormal, group.abnormal);
    }
  }

  [[nodiscard]] Origin find() const {
    std::vector<Lateness> lateness;
    lateness.reserve(groups_.size());
    for (const RankGroup& group : groups_) lateness.push_back(lateness_of(group));
    const RankGroup& first = groups_[std::ranges::min_element(lateness) - lateness.begin()];
    Origin origin{first.first};
    for (const RankGroup& group : groups_) {
      State state = made_its_own(group, first) ? State::made : State::received;
      if (&group == &first) state = could_be_one_copy(group) ? State::undecided : State::made;
      for (const Label rank : group.ranks)
        origin.parts[rank] = {state, copy_on(rank, group).value_or(group.first.tensor)};
    }
    return origin;
  }

 private:
  using Lateness = std::tuple<Label, bool, bool, bool, bool, std::size_t, std::size_t>;

  /// In a trusted order the first bad frame tells ranks apart. Otherwise it takes all of that
  /// batch.
  void form_groups() {
    struct FirstBatch {
      std::size_t first = 0, abnormal = 0, names = 0;
    };
    std::map<Label, FirstBatch> ranks;
    for (std::size_t i = 0; i < checks_.size(); ++i) {
      if (!trace_.is_flagged(i)) continue;
      const Tensor& tensor = trace_[i];
      bad_ranks_[tensor.batch].insert(tensor.rank);
      FirstBatch& batch = ranks.try_emplace(tensor.rank, FirstBatch{i}).first->second;
      if (tensor.batch != trace_[batch.first].batch) continue;
      ++batch.abnormal;
      // A frame's output may be listed before the input that spoiled it.
      if (!trace_.run.order_trusted || tensor.frame() == trace_[batch.first].frame())
        batch.names += hash_of(tensor.name);
    }
    std::unordered_map<TensorId, std::map<std::size_t, std::size_t>, KeyHash> known;
    for (const auto& [rank, batch] : ranks) {
      const auto place =
          known[trace_[batch.first].id().on_any_rank()].try_emplace(batch.names, groups_.size());
      if (place.second)
        groups_.push_back({find_first_cause(trace_, batch.first), {}, batch.abnormal});
      groups_[place.first->second].ranks.push_back(rank);
    }
  }

  void find_copies() {
    for (const RankGroup& group : groups_) onsets_[place_of(group)];
    for (std::size_t i = 0; i < checks_.size(); ++i) {
      const auto onset = onsets_.find(trace_[i].id().on_any_rank());
      if (onset == onsets_.end() || trace_[i].error) continue;
      onset->second.copies.emplace(trace_[i].rank, i);
      onset->second.spares_a_rank = onset->second.spares_a_rank || !trace_.is_flagged(i);
    }
  }

  /// A stage that is bad from its start got the value from a lower rank, if that one made a bad
  /// value alone, or ended its forward pass with the very same. Stages may number their layers
  /// alike, and the giver would then seem to have got past the taker's first bad tensor.
  void follow_pipelines() {
    std::set<Label> batches_with_a_maker;
    // By their batch and the extremes of their last result.
    std::map<std::tuple<Label, Number, Number>,
             std::vector<std::pair<const RankGroup*, std::size_t>>>
        givers;
    for (RankGroup& group : groups_) {
      const Label batch = culprit(group).batch;
      const std::optional<std::size_t> passed_on =
          group.is_bad_from_the_start() ? group.first.tensor : last_result(group);
      const Statistics statistics = passed_on ? statistics_of(*passed_on) : Statistics();
      // Tensors without a finite value all look alike.
      const std::tuple key(batch, is_known(statistics.min) ? statistics.min : 0, statistics.max);
      if (!group.is_bad_from_the_start()) {
        if (created_alone(group)) batches_with_a_maker.insert(batch);
        if (is_known(statistics.max)) givers[key].emplace_back(&group, *passed_on);
        continue;
      }
      const auto gave_it = [&](const auto& giver) {
        // If both hold the result of one collective, they run side by side.
        return !has_alike(group.rank(), *giver.first) &&
               look_alike(statistics_of(giver.second), statistics);
      };
      group.was_handed =
          (group.first.cause == Cause::input && batches_with_a_maker.contains(batch)) ||
          (is_known(statistics.max) && std::ranges::any_of(givers[key], gave_it));
    }
  }

  [[nodiscard]] std::optional<std::size_t> last_result(const RankGroup& group) const {
    for (const std::size_t i : backwards(trace_.pass_of(group.first.tensor))) {
      if (holds_floats(trace_[i]) && trace_[i].role != Role::weight && !is_gradient(trace_[i].role))
        return i;
    }
    return std::nullopt;
  }

  [[nodiscard]] const Tensor& culprit(const RankGroup& group) const {
    return trace_[group.first.tensor];
  }
  [[nodiscard]] TensorId place_of(const RankGroup& group) const {
    return culprit(group).id().on_any_rank();
  }
  [[nodiscard]] Statistics statistics_of(std::size_t i) const { return *trace_[i].statistics; }

  /// The group's first bad tensor, as `rank` has it.
  [[nodiscard]] std::optional<std::size_t> copy_on(Label rank, const RankGroup& group) const {
    const auto& copies = onsets_.at(place_of(group)).copies;
    const auto copy = copies.find(rank);
    return copy == copies.end() ? std::nullopt : std::optional(copy->second);
  }

  [[nodiscard]] bool has_alike(Label rank, const RankGroup& group) const {
    const auto copy = copy_on(rank, group);
    return copy && look_alike(statistics_of(*copy), statistics_of(group.first.tensor));
  }

  /// Whether it was still clean where another group went bad, while that one never got past its own
  /// first bad tensor. At one and the same tensor, the group with more abnormal ones came first.
  [[nodiscard]] bool follows_another(const RankGroup& later) const {
    if (later.abnormal < onsets_.at(place_of(later)).most_abnormal) return true;
    const auto never_got_past = [&](const RankGroup* earlier) {
      const auto copy = copy_on(earlier->rank(), later);
      return !copy || trace_.is_flagged(*copy);
    };
    return std::ranges::any_of(trace_.pass_of(later.first.tensor), [&](std::size_t i) {
      if (trace_.is_flagged(i) || trace_[i].error) return false;
      const auto onset = onsets_.find(trace_[i].id().on_any_rank());
      return onset != onsets_.end() && std::ranges::any_of(onset->second.groups, never_got_past);
    });
  }

  /// Failing direct evidence: a pipeline's next stage gets the value as its first input, and a
  /// collective spoils many ranks at once.
  [[nodiscard]] Lateness lateness_of(const RankGroup& group) const {
    return {culprit(group).batch,
            group.was_handed,
            follows_another(group),
            is_gradient(culprit(group).role),
            group.is_bad_from_the_start(),
            group.ranks.size(),
            group.first.tensor};
  }

  /// A bad weight that all share spoils the same places of otherwise different tensors.
  [[nodiscard]] bool could_be_one_copy(const RankGroup& group) const {
    const auto checked = [&](std::size_t i) { return CheckedTensor{checks_[i], statistics_of(i)}; };
    const CheckedTensor model = checked(group.first.tensor);
    const auto is_spoiled_alike = [&](Label rank) {
      const auto copy = copy_on(rank, group);
      return copy && model.first_bad() && checked(*copy).first_bad() == model.first_bad() &&
             statistics_of(*copy).non_finite() == model.statistics.non_finite();
    };
    return group.ranks.size() > 1 && std::ranges::all_of(group.ranks, [&](Label rank) {
             return has_alike(rank, group) || is_spoiled_alike(rank);
           });
  }

  /// A layer with a collective inside also seems to create the value, but it spares no rank.
  [[nodiscard]] bool created_alone(const RankGroup& group) const {
    return group.first.cause == Cause::created && group.ranks.size() == 1 &&
           onsets_.at(place_of(group)).spares_a_rank;
  }

  [[nodiscard]] bool made_its_own(const RankGroup& group, const RankGroup& first) const {
    // No other rank then had it to give, unless by way of the last step's gradients.
    const bool is_alone_in_its_batch = bad_ranks_.at(culprit(group).batch).size() == 1 &&
                                       group.first.cause != Cause::weight &&
                                       onsets_.at(place_of(group)).spares_a_rank;
    return is_alone_in_its_batch || (created_alone(group) && !has_alike(first.rank(), group));
  }

  const Trace& trace_;
  std::span<const TensorCheck> checks_;
  /// By their first ranks.
  std::vector<RankGroup> groups_;
  std::unordered_map<TensorId, Onset, KeyHash> onsets_;
  /// By batch.
  std::map<Label, std::set<Label>> bad_ranks_;
};

}  // namespace

Origin find_origin(const Trace& trace, std::span<const TensorCheck> checks) {
  return OriginFinder(trace, checks).find();
}

}  // namespace numcheck
