#include <algorithm>
#include <functional>
#include <map>
#include <span>

#include <fmt/format.h>

#include "src/base/text.hpp"
#include "src/flight/checks.hpp"

namespace numcheck::flight {
namespace {

using Kind = Finding::Kind;

bool is_uneven(const Call& call) {
  return contains(call.op, "all_to_all") || contains(call.op, "alltoall") ||
         call.op.ends_with("_v");
}

/// What must be the same on every rank. Only the root of a gather or a scatter has the other half.
std::string demand(const Call& call, Kind kind) {
  if (kind == Kind::op) return call.op;
  if (kind == Kind::size && is_uneven(call)) return "";
  const std::string& in = kind == Kind::size ? call.input_sizes : call.input_dtypes;
  const std::string& out = kind == Kind::size ? call.output_sizes : call.output_dtypes;
  if (call.op == "gather") return in;
  return call.op == "scatter" || contains(call.op, "broadcast") ? out : in + "|" + out;
}

/// One member, walking its entries.
struct Member {
  std::int64_t rank;
  const Trace* trace;
  std::span<const std::uint32_t> rest;
  /// Its entries for the collective in hand: several if calls were coalesced.
  std::span<const std::uint32_t> current;
  bool has_begun = false;

  [[nodiscard]] const Entry& entry(std::uint32_t place) const { return trace->entries[place]; }
  [[nodiscard]] const Entry& last() const { return entry(current.back()); }

  void move_to(std::int64_t sequence) {
    std::size_t count = 0;
    while (count < rest.size() && entry(rest[count]).sequence <= sequence) ++count;
    current = rest.first(count);
    rest = rest.subspan(count);
    has_begun = has_begun || count > 0;
  }
};

class GroupCheck {
 public:
  GroupCheck(Report& report, std::uint32_t group, const GroupEntries& entries)
      : report_(report), job_(report.job), group_(group) {
    for (const auto& [rank, places] : entries)
      members_.push_back({rank, &job_.traces.at(rank), places});
  }

  std::optional<Stall> run() {
    for (;;) {
      Label next;
      for (const Member& member : members_) {
        if (!member.rest.empty())
          next = std::min(next.value_or(INT64_MAX), member.entry(member.rest[0]).sequence);
      }
      if (!next) return note_what_is_open(), std::nullopt;
      sequence_ = *next;
      ++report_.collectives;
      if (std::optional<Stall> stall = check()) return stall;
    }
  }

 private:
  std::optional<Stall> check() {
    callers_.clear();
    Ranks late;
    bool coalesced = false;
    for (Member& member : members_) {
      member.move_to(sequence_);
      coalesced = coalesced || member.current.size() > 1;
      if (!member.current.empty()) callers_.push_back(&member);
    }
    // What a ring has dropped is unknown, and a gap is a number that a send or recv took. But a
    // call that no rank has finished cannot have left a ring long ago.
    const bool is_open = none_has_finished();
    for (const Member& member : members_) {
      if (member.current.empty() && member.rest.empty() &&
          (member.has_begun || !member.trace->wrapped() || is_open))
        late.push_back(member.rank);
    }
    if (coalesced) {
      std::erase_if(callers_,
                    [](const Member* m) { return m->trace->wrapped() && m->current[0] == 0; });
    }
    if (callers_.empty()) return std::nullopt;
    if (!late.empty()) return missing(std::move(late));
    if (!all_made_one_call()) {
      for (const Kind kind : {Kind::op, Kind::size, Kind::dtype}) {
        if (auto stall =
                split_by(kind, [&](const Member& member) { return demands(member, kind); }))
          return stall;
      }
    }
    if (auto stall = unbalanced()) return stall;
    return lagging();
  }

  [[nodiscard]] const Call& call_of(const Member& member) const {
    return job_.calls[member.entry(member.current[0]).call];
  }

  [[nodiscard]] bool none_has_finished() const {
    return std::ranges::none_of(callers_, [](const Member* m) { return is_finished(m->last()); });
  }

  [[nodiscard]] bool all_made_one_call() const {
    return std::ranges::all_of(callers_, [&](const Member* member) {
      return member->current.size() == 1 && member->last().call == callers_[0]->last().call;
    });
  }

  [[nodiscard]] std::string demands(const Member& member, Kind kind) const {
    std::string all;
    for (const std::uint32_t place : member.current)
      all += demand(job_.calls[member.entry(place).call], kind) + ";";
    return all;
  }

  [[nodiscard]] std::string state_deed(const Member& member, Kind kind) const {
    if (kind == Kind::state) return fmt::format("had it {}", name_of(member.last().state));
    const std::size_t more = member.current.size() - 1;
    return fmt::format("called {}{}", describe(call_of(member)),
                       more > 0 ? fmt::format(" and {} more", more) : "");
  }

  [[nodiscard]] Stall sides_by(Kind kind, FunctionRef<std::string(const Member&)> key) const {
    Stall stall{{.group = group_, .sequence = sequence_, .kind = kind}};
    std::vector<Finding::Side>& sides = stall.finding.sides;
    std::map<std::string, std::size_t> places;
    for (const Member* member : callers_) {
      const auto place = places.try_emplace(key(*member), sides.size());
      if (place.second)
        sides.push_back({{}, state_deed(*member, kind), Witness{member->rank, member->current[0]}});
      sides[place.first->second].ranks.push_back(member->rank);
      stall.add_caller(member->rank, member->last());
    }
    const Witness usual = *std::ranges::max_element(sides, {}, [](const auto& side) {
                             return side.ranks.size();
                           })->witness;
    stall.finding.op = job_.call(usual).op;
    return stall;
  }

  [[nodiscard]] std::optional<Stall> split_by(Kind kind,
                                              FunctionRef<std::string(const Member&)> key) const {
    const std::string first = key(*callers_[0]);
    if (std::ranges::all_of(callers_, [&](const Member* member) { return key(*member) == first; }))
      return std::nullopt;
    Stall stall = sides_by(kind, key);
    take_vote(stall.finding);
    return stall;
  }

  [[nodiscard]] Stall missing(Ranks late) const {
    Stall stall = sides_by(Kind::missing, [&](const Member& member) {
      return demands(member, Kind::op) + demands(member, Kind::size) + demands(member, Kind::dtype);
    });
    stall.finding.sides.push_back({late, "did not call it"});
    take_vote(stall.finding);
    // Between equals, a call that was not made is likelier than one too many.
    if (stall.finding.culprits.empty()) stall.finding.culprits = late;
    stall.late = std::move(late);
    return stall;
  }

  /// In an all-to-all the ranks' sizes may differ, but all that is sent must be received.
  [[nodiscard]] std::optional<Stall> unbalanced() const {
    if (!contains(call_of(*callers_[0]).op, "all_to_all") ||
        callers_.size() != job_.groups[group_].members.size())
      return std::nullopt;
    std::uint64_t sent = 0, received = 0;
    for (const Member* member : callers_) {
      sent += call_of(*member).input_count;
      received += call_of(*member).output_count;
    }
    if (sent == received) return std::nullopt;
    Stall stall =
        sides_by(Kind::size, [&](const Member& member) { return describe(call_of(member)); });
    take_vote(stall.finding);
    stall.finding.message +=
        fmt::format("; in all, {} values are sent and {} received", sent, received);
    return stall;
  }

  /// A state counts only while it is that rank's latest word.
  [[nodiscard]] std::optional<Stall> lagging() const {
    const bool any_completed = std::ranges::any_of(
        callers_, [](const Member* m) { return m->last().state == State::completed; });
    const auto is_open = [&](const Member* member) {
      if (any_completed && member->last().may_be_stale) return false;
      return member->last().state != State::completed &&
             (member->rest.empty() || member->entry(member->rest[0]).state != State::completed);
    };
    const auto state_of = [&](const Member& member) {
      return is_open(&member) ? member.last().state : State::completed;
    };
    const auto [least, most] = std::ranges::minmax_element(
        callers_, {}, [&](const Member* member) { return state_of(*member); });
    if (state_of(**least) == state_of(**most)) return std::nullopt;
    Stall stall = *split_by(
        Kind::state, [&](const Member& member) { return std::string(name_of(state_of(member))); });
    for (const Member* member : callers_) {
      if (state_of(*member) == state_of(**least)) stall.late.push_back(member->rank);
    }
    std::erase_if(stall.waiting,
                  [&](std::int64_t rank) { return std::ranges::binary_search(stall.late, rank); });
    if (stall.finding.culprits.empty()) stall.finding.culprits = stall.late;
    return stall;
  }

  void note_what_is_open() {
    const std::string& name = job_.groups[group_].name;
    Ranks unknown;
    for (const Member& member : members_) {
      if (!member.has_begun) unknown.push_back(member.rank);
    }
    if (callers_.empty()) return;
    if (!unknown.empty()) {
      report_.notes.push_back(
          fmt::format("group {} is not checked for {}: the ring holds none of its entries", name,
                      name_ranks(unknown)));
    }
    if (none_has_finished()) {
      report_.notes.push_back(
          fmt::format("all ranks agree on {} #{} of group {}, but none has finished it; if the job "
                      "hung there, look at the network and the devices",
                      call_of(*callers_[0]).op, sequence_, name));
    }
  }

  Report& report_;
  const Job& job_;
  std::uint32_t group_;
  std::vector<Member> members_;
  std::int64_t sequence_ = 0;
  std::vector<const Member*> callers_;
};

}  // namespace

void take_vote(Finding& finding) {
  constexpr std::size_t kMostNamed = 4;
  std::vector<Finding::Side>& sides = finding.sides;
  std::ranges::stable_sort(sides, std::greater{},
                           [](const Finding::Side& side) { return side.ranks.size(); });
  Ranks rest;
  for (std::size_t i = 1; i < sides.size(); ++i) {
    rest.insert(rest.end(), sides[i].ranks.begin(), sides[i].ranks.end());
    if (i < kMostNamed)
      finding.message += fmt::format("{} {}, ", name_ranks(sides[i].ranks), sides[i].did);
    if (i == kMostNamed) finding.message += "others did otherwise, ";
  }
  finding.message += fmt::format("{}{} {}", rest.empty() ? "" : "while ",
                                 name_ranks(sides[0].ranks), sides[0].did);
  std::ranges::sort(rest);
  if (sides[0].ranks.size() > rest.size()) {
    finding.culprits = std::move(rest);
  } else {
    finding.message += "; there is no majority";
  }
}

std::optional<Stall> check_collectives(Report& report, std::uint32_t group,
                                       const GroupEntries& entries) {
  return GroupCheck(report, group, entries).run();
}

}  // namespace numcheck::flight
