#include <algorithm>
#include <tuple>

#include <fmt/format.h>

#include "src/flight/checks.hpp"

namespace numcheck::flight {
namespace {

/// What several ranks meet in: a group, with a collective's number or with a sender and a receiver.
using Meeting = std::tuple<std::uint32_t, std::int64_t, Label>;

class Waits {
 public:
  explicit Waits(const Job& job) : job_(job) {
    for (const auto& [rank, trace] : job.traces) {
      const auto oldest = std::ranges::find_if_not(trace.entries, is_finished);
      // The calls of a batch run together, so their order does not matter.
      const bool in_batch = std::any_of(oldest, trace.entries.end(), [&job](const Entry& entry) {
        return job.calls[entry.call].op == "coalesced";
      });
      if (oldest == trace.entries.end() || in_batch) continue;
      const Call& call = job.calls[oldest->call];
      if (call.is_point_to_point() && !(call.from && call.to)) continue;
      at_[rank] = {meeting_of(*oldest), static_cast<std::size_t>(oldest - trace.entries.begin())};
    }
    for (const auto& entry : at_) waits_for_[entry.second.first];
    for (auto& [meeting, others] : waits_for_) {
      for (const std::int64_t rank : parties_to(meeting)) {
        if (is_held_from(rank, meeting)) others.push_back(at_.at(rank).first);
      }
    }
  }

  std::optional<Stall> find() {
    // What is left, once all that could still go on is taken away, waits in or behind a circle.
    const auto is_free = [&](const auto& entry) {
      return std::ranges::none_of(entry.second,
                                  [&](const Meeting& other) { return waits_for_.contains(other); });
    };
    while (std::erase_if(waits_for_, is_free) > 0) {
    }
    if (waits_for_.empty()) return std::nullopt;
    Meeting meeting = waits_for_.begin()->first;
    for (std::size_t step = 0; step < waits_for_.size(); ++step) meeting = next(meeting);
    // Of the meetings in the circle, the one that most ranks take part in gives the best vote.
    Meeting widest = meeting;
    for (Meeting other = next(meeting); other != meeting; other = next(other)) {
      if (parties_to(other).size() > parties_to(widest).size()) widest = other;
    }
    return describe_circle(widest);
  }

 private:
  [[nodiscard]] Meeting meeting_of(const Entry& entry) const {
    const Call& call = job_.calls[entry.call];
    return {entry.group, call.from.value_or(entry.sequence), call.to};
  }

  /// Whether the rank has called it, but behind another call that is not finished.
  [[nodiscard]] bool is_held_from(std::int64_t rank, const Meeting& meeting) const {
    if (!at_.contains(rank) || at_.at(rank).first == meeting) return false;
    const std::vector<Entry>& entries = job_.traces.at(rank).entries;
    return std::any_of(
        entries.begin() + at_.at(rank).second, entries.end(),
        [&](const Entry& entry) { return !is_finished(entry) && meeting_of(entry) == meeting; });
  }

  [[nodiscard]] Meeting next(const Meeting& meeting) const {
    return *std::ranges::find_if(waits_for_.at(meeting),
                                 [&](const Meeting& other) { return waits_for_.contains(other); });
  }

  [[nodiscard]] Ranks parties_to(const Meeting& meeting) const {
    const Ranks& members = job_.groups[std::get<0>(meeting)].members;
    if (!std::get<2>(meeting)) return members;
    Ranks ends;
    for (const std::int64_t local : {std::get<1>(meeting), *std::get<2>(meeting)}) {
      if (local < std::ssize(members)) ends.push_back(members[local]);
    }
    return ends;
  }

  [[nodiscard]] Stall describe_circle(const Meeting& meeting) const {
    Stall stall{{.kind = Finding::Kind::op}};
    Finding& finding = stall.finding;
    std::map<Meeting, std::size_t> sides;
    for (const std::int64_t rank : parties_to(meeting)) {
      if (!at_.contains(rank)) continue;
      const Witness witness{rank, at_.at(rank).second};
      const Entry& entry = job_.entry(witness);
      const auto side = sides.try_emplace(at_.at(rank).first, sides.size());
      if (side.second) {
        finding.sides.push_back(
            {{},
             fmt::format("first called {} in group {}", describe(job_.calls[entry.call]),
                         job_.groups[entry.group].name),
             witness});
      }
      finding.sides[side.first->second].ranks.push_back(rank);
    }
    take_vote(finding);
    const Entry& usual = job_.entry(*finding.sides[0].witness);
    finding.group = usual.group;
    finding.sequence = usual.sequence;
    finding.op = job_.calls[usual.call].op;
    finding.message += "; the calls come in different orders, and wait for each other";
    return stall;
  }

  const Job& job_;
  /// For each rank, the meeting that it waits in and its entry for that.
  std::map<std::int64_t, std::pair<Meeting, std::size_t>> at_;
  std::map<Meeting, std::vector<Meeting>> waits_for_;
};

}  // namespace

std::optional<Stall> check_order(const Job& job) { return Waits(job).find(); }

}  // namespace numcheck::flight
