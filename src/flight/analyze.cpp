#include <algorithm>
#include <map>
#include <tuple>

#include <fmt/format.h>

#include "src/base/text.hpp"
#include "src/flight/checks.hpp"

namespace numcheck::flight {
namespace {

bool has(const Ranks& ranks, std::int64_t rank) { return std::ranges::binary_search(ranks, rank); }

class Analysis {
 public:
  explicit Analysis(Report& report)
      : report_(report),
        job_(report.job),
        collectives_(job_.groups.size()),
        peer_calls_(job_.groups.size()) {}

  void run() {
    std::ranges::copy_if(job_.world, std::back_inserter(report_.missing_ranks),
                         [&](std::int64_t rank) {
                           return !job_.traces.contains(rank) && !has(job_.unreadable, rank);
                         });
    sort_entries();
    infer_members();
    for (std::uint32_t group = 0; group < job_.groups.size(); ++group) {
      for (const std::int64_t rank : job_.groups[group].members) {
        if (job_.traces.contains(rank)) collectives_[group][rank];
      }
      if (auto stall = check_collectives(report_, group, collectives_[group]))
        stalls_.push_back(std::move(*stall));
      std::ranges::move(check_point_to_point(report_, group, peer_calls_[group]),
                        std::back_inserter(stalls_));
    }
    if (!report_.missing_ranks.empty() && !job_.groups.empty()) stalls_.push_back(absence());
    if (std::optional<Stall> circle = stalls_.empty() ? check_order(job_) : std::nullopt)
      stalls_.push_back(std::move(*circle));
    put_causes_first();
    if (job_.groups.empty() && job_.errors.empty()) {
      job_.errors.push_back({.reason = "nothing to check: the dumps hold no entries; run the job "
                                       "with TORCH_FR_BUFFER_SIZE=2000"});
    }
  }

 private:
  void sort_entries() {
    for (const auto& [rank, trace] : job_.traces) {
      for (std::uint32_t i = 0; i < trace.entries.size(); ++i) {
        const Entry& entry = trace.entries[i];
        const Call& call = job_.calls[entry.call];
        // That entry only closes a batch of the others.
        if (call.op == "coalesced") continue;
        (call.is_point_to_point() ? peer_calls_ : collectives_)[entry.group][rank].push_back(i);
      }
    }
  }

  void infer_members() {
    std::size_t inferred = 0;
    for (std::size_t i = 0; i < job_.groups.size(); ++i) {
      Group& group = job_.groups[i];
      if (!group.members.empty()) continue;
      if (group.description == "default_pg") {
        group.members = job_.world;
        continue;
      }
      ++inferred;
      std::ranges::copy_if(job_.world, std::back_inserter(group.members), [&](std::int64_t rank) {
        return collectives_[i].contains(rank) || peer_calls_[i].contains(rank);
      });
    }
    if (inferred == 0) return;
    report_.notes.push_back(
        fmt::format("the dumps do not list the members of {}, so they are inferred from the "
                    "entries; a rank that never called its group is not seen",
                    counted(inferred, "subgroup")));
  }

  /// Ranks that left no file, at the last call of the ranks that may be waiting for them.
  [[nodiscard]] Stall absence() const {
    const Ranks& absent = report_.missing_ranks;
    Stall stall{{.culprits = absent, .sides = {{absent, "left no dump"}}}};
    Finding& finding = stall.finding;
    finding.message = fmt::format(
        "{} left no dump: a crash, a hang outside PyTorch, or a file that was not copied",
        name_ranks(absent));
    std::optional<Witness> earliest;
    for (const auto& [rank, trace] : job_.traces) {
      if (trace.entries.empty() || is_waiting(rank)) continue;
      const Entry& last = trace.entries.back();
      const Ranks& members = job_.groups[last.group].members;
      // A group that was inferred from the entries may have lost its other members.
      if (members.size() > 1 &&
          std::ranges::none_of(absent, [&](std::int64_t r) { return has(members, r); }))
        continue;
      if (last.time_ns < stall.time_ns) earliest = {rank, trace.entries.size() - 1};
      // One that merely has not reached a collective of this same group is not held up by it.
      const bool is_late = std::ranges::any_of(stalls_, [&, r = rank](const Stall& s) {
        return s.finding.group == last.group && has(s.late, r);
      });
      if (!is_late) stall.add_caller(rank, last);
    }
    if (!earliest) return stall;
    const Entry& entry = job_.entry(*earliest);
    finding.group = entry.group;
    finding.sequence = entry.sequence;
    finding.op = job_.calls[entry.call].op;
    finding.sides.insert(
        finding.sides.begin(),
        {{earliest->rank}, "last called " + describe(job_.calls[entry.call]), earliest});
    return stall;
  }

  [[nodiscard]] bool is_waiting(std::int64_t rank) const {
    return std::ranges::any_of(stalls_,
                               [&](const Stall& stall) { return has(stall.waiting, rank); });
  }

  /// A rank that waits in one group is late in all its others. Where that goes round in a circle,
  /// the call that comes first in the program is the cause.
  void put_causes_first() {
    std::map<std::int64_t, std::vector<const Stall*>> waits;
    for (const Stall& stall : stalls_) {
      for (const std::int64_t rank : stall.waiting) waits[rank].push_back(&stall);
    }
    const auto holder_of = [&](const Stall& stall) -> const Stall* {
      const auto held =
          std::ranges::find_if(stall.late, [&](std::int64_t rank) { return waits.contains(rank); });
      if (held == stall.late.end()) return nullptr;
      const Stall* holder = waits[*held][0];
      // The rank that holds the others up is late in both places.
      const auto is_explained = [&](std::int64_t rank) {
        return waits.contains(rank) || has(holder->late, rank);
      };
      return std::ranges::all_of(stall.late, is_explained) ? holder : nullptr;
    };
    std::vector<std::tuple<bool, std::int64_t, std::int64_t, std::size_t>> order;
    for (const Stall& stall : stalls_) {
      const bool follows = holder_of(stall) != nullptr;
      order.emplace_back(follows, follows ? stall.record : 0, stall.time_ns, order.size());
    }
    std::ranges::sort(order);
    for (const auto& [follows, record, time, place] : order) {
      const Stall& stall = stalls_[place];
      Finding finding = stall.finding;
      if (follows && !report_.findings.empty()) {
        finding.culprits = stall.late;
        finding.message += fmt::format("; {} held up in group {}", name_ranks(stall.late),
                                       job_.groups[holder_of(stall)->finding.group].name);
      }
      report_.findings.push_back(std::move(finding));
    }
  }

  Report& report_;
  Job& job_;
  std::vector<GroupEntries> collectives_, peer_calls_;
  std::vector<Stall> stalls_;
};

}  // namespace

Report analyze(Job job) {
  Report report{.job = std::move(job)};
  Analysis(report).run();
  return report;
}

}  // namespace numcheck::flight
