#pragma once

#include <algorithm>
#include <map>

#include "numcheck/flight.hpp"

namespace numcheck::flight {

/// A finding, with what it takes to tell causes from consequences.
struct Stall {
  Finding finding;
  /// Those that have not got there, and those that have and so may be waiting.
  Ranks late, waiting;
  /// The latest place of the call in any rank's program, and its earliest time.
  std::int64_t record = 0, time_ns = INT64_MAX;

  void add_caller(std::int64_t rank, const Entry& entry) {
    waiting.push_back(rank);
    record = std::max(record, entry.record);
    time_ns = std::min(time_ns, entry.time_ns);
  }
};

/// One group's entries: for each member that left a dump, their positions in its trace.
using GroupEntries = std::map<std::int64_t, std::vector<std::uint32_t>>;

/// The first collective on which the members disagree. Counts those that it checks in the report.
std::optional<Stall> check_collectives(Report& report, std::uint32_t group,
                                       const GroupEntries& entries);

/// For each pair of ranks, the first send and recv that do not match.
std::vector<Stall> check_point_to_point(Report& report, std::uint32_t group,
                                        const GroupEntries& entries);

/// Ranks whose oldest unfinished calls wait for each other, as when they come in another order.
std::optional<Stall> check_order(const Job& job);

inline bool is_finished(const Entry& entry) {
  return entry.retired || entry.state == State::completed;
}

/// Orders the sides, blames all but a majority, and says so.
void take_vote(Finding& finding);

}  // namespace numcheck::flight
