#include <algorithm>
#include <map>

#include <fmt/format.h>

#include "src/flight/checks.hpp"

namespace numcheck::flight {
namespace {

using Kind = Finding::Kind;

/// The sends from one rank to another and the recvs that take them, which match in order.
struct Channel {
  std::vector<Witness> sends, recvs;
};

class PeerCheck {
 public:
  PeerCheck(Report& report, std::uint32_t group)
      : notes_(report.notes), job_(report.job), group_(group) {}

  std::vector<Stall> run(const GroupEntries& entries) {
    for (const auto& [rank, places] : entries) {
      for (const std::uint32_t place : places) add({rank, place});
    }
    std::vector<Stall> stalls;
    for (auto& [ends, channel] : channels_) {
      if (std::optional<Stall> stall = check(ends.first, ends.second, channel))
        stalls.push_back(std::move(*stall));
    }
    return stalls;
  }

 private:
  void add(Witness at) {
    const Call& call = job_.call(at);
    if (!call.to) return;
    const bool sends = call.op == "send";
    if (const Label own = sends ? call.from : call.to) global_[*own] = at.rank;
    if (!call.from) {
      ++from_anyone_[*call.to];
      return;
    }
    Channel& channel = channels_[{*call.from, *call.to}];
    (sends ? channel.sends : channel.recvs).push_back(at);
  }

  [[nodiscard]] Label global_rank(std::int64_t local) const {
    if (global_.contains(local)) return global_.at(local);
    const Ranks& members = job_.groups[group_].members;
    return local < std::ssize(members) ? Label(members[local]) : std::nullopt;
  }

  std::optional<Stall> check(std::int64_t from, std::int64_t to, Channel& channel) {
    const Label sender = global_rank(from), receiver = global_rank(to);
    for (const Label rank : {sender, receiver}) {
      if (rank && !job_.traces.contains(*rank)) return std::nullopt;
    }
    const bool has_sent = !channel.sends.empty();
    const auto is_wrapped = [&](Label rank) { return rank && job_.traces.at(*rank).wrapped(); };
    // No number ties a send to its recv, so after a wrap only the unfinished ones can be lined up.
    if (is_wrapped(sender) || is_wrapped(receiver)) {
      const auto is_done = [&](Witness at) {
        const Entry& entry = job_.entry(at);
        const bool went_on =
            entry.may_be_stale && at.entry + 1 < job_.traces.at(at.rank).entries.size();
        return went_on || entry.state == State::completed ||
               (entry.retired && entry.state == State::scheduled);
      };
      std::erase_if(channel.sends, is_done);
      std::erase_if(channel.recvs, is_done);
    }
    const std::size_t paired = std::min(channel.sends.size(), channel.recvs.size());
    const bool may_be_out_of_step = from_anyone_.contains(to);
    for (std::size_t i = 0; i < paired && !may_be_out_of_step; ++i) {
      if (auto stall = compare(channel.sends[i], channel.recvs[i])) return stall;
    }
    if (channel.recvs.size() > paired)
      return unanswered(channel.recvs[paired], sender,
                        has_sent ? "sent nothing more" : "sent nothing");
    const std::size_t left = channel.sends.size() - paired;
    const std::size_t taken = may_be_out_of_step ? std::min(left, from_anyone_[to]) : 0;
    if (taken > 0) from_anyone_[to] -= taken;
    if (left > taken)
      return unanswered(channel.sends[paired + taken], receiver, "did not receive it");
    for (std::size_t i = 0; i < paired && !may_be_out_of_step; ++i) {
      const Witness send = channel.sends[i], recv = channel.recvs[i];
      if (!is_open(send) || !is_open(recv)) continue;
      if (job_.entry(send).state != job_.entry(recv).state) return lagging(send, recv);
      if (job_.entry(send).state != State::started) continue;
      notes_.push_back(fmt::format(
          "ranks {} and {} agree on a send in group {}, but neither has finished it; if the job "
          "hung there, look at the network and the devices",
          send.rank, recv.rank, job_.groups[group_].name));
      break;
    }
    return std::nullopt;
  }

  /// A state counts only while it is that rank's latest word.
  [[nodiscard]] bool is_open(Witness at) const {
    const std::vector<Entry>& entries = job_.traces.at(at.rank).entries;
    return !job_.entry(at).may_be_stale &&
           std::none_of(entries.begin() + at.entry, entries.end(), is_finished);
  }

  [[nodiscard]] Stall lagging(Witness send, Witness recv) const {
    const bool sender_lags = job_.entry(send).state < job_.entry(recv).state;
    Stall stall = start(Kind::state, {send, recv});
    Finding& finding = stall.finding;
    for (Finding::Side& side : finding.sides) {
      side.did = fmt::format("had its {} {}", job_.call(*side.witness).op,
                             name_of(job_.entry(*side.witness).state));
    }
    take_vote(finding);
    stall.late = finding.culprits = {sender_lags ? send.rank : recv.rank};
    std::erase(stall.waiting, stall.late.front());
    return stall;
  }

  [[nodiscard]] Stall start(Kind kind, std::initializer_list<Witness> callers) const {
    const Witness first = *callers.begin();
    Stall stall{{.group = group_,
                 .sequence = job_.entry(first).sequence,
                 .op = job_.call(first).op,
                 .kind = kind}};
    for (const Witness at : callers) {
      stall.finding.sides.push_back({{at.rank}, "called " + describe(job_.call(at)), at});
      stall.add_caller(at.rank, job_.entry(at));
    }
    std::ranges::sort(stall.waiting);
    return stall;
  }

  [[nodiscard]] std::optional<Stall> compare(Witness send, Witness recv) const {
    const Call& sent = job_.call(send);
    const Call& taken = job_.call(recv);
    const bool as_output = !taken.output_sizes.empty();
    const bool sizes_agree =
        sent.input_sizes == (as_output ? taken.output_sizes : taken.input_sizes);
    if (sizes_agree && sent.input_dtypes == (as_output ? taken.output_dtypes : taken.input_dtypes))
      return std::nullopt;
    Stall stall = start(sizes_agree ? Kind::dtype : Kind::size, {send, recv});
    take_vote(stall.finding);
    return stall;
  }

  [[nodiscard]] Stall unanswered(Witness call, Label peer, std::string_view deed) const {
    Stall stall = start(Kind::missing, {call});
    Finding& finding = stall.finding;
    if (peer) stall.late = finding.culprits = {*peer};
    finding.message =
        fmt::format("{} {}, while rank {} {}", peer ? name_ranks(stall.late) : "its peer", deed,
                    call.rank, finding.sides[0].did);
    if (peer) finding.sides.push_back({stall.late, std::string(deed)});
    return stall;
  }

  std::vector<Message>& notes_;
  const Job& job_;
  std::uint32_t group_;
  // By ranks within the group.
  std::map<std::pair<std::int64_t, std::int64_t>, Channel> channels_;
  std::map<std::int64_t, std::int64_t> global_;
  std::map<std::int64_t, std::size_t> from_anyone_;
};

}  // namespace

std::vector<Stall> check_point_to_point(Report& report, std::uint32_t group,
                                        const GroupEntries& entries) {
  return PeerCheck(report, group).run(entries);
}

}  // namespace numcheck::flight
