#include "src/scan/ranks.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <numeric>
#include <set>

namespace numcheck {
namespace {

/// Fills the gaps in a series that is regular but for a few.
std::vector<std::int64_t> expected_batches(const std::set<std::int64_t>& seen) {
  std::vector<std::int64_t> batches(seen.begin(), seen.end());
  std::int64_t stride = 0;
  for (const std::int64_t batch : batches) stride = std::gcd(stride, batch - batches.front());
  if (stride == 0) return batches;
  const std::int64_t steps = (batches.back() - batches.front()) / stride;
  if (steps >= std::ssize(batches) * 3 / 2) return batches;
  batches.resize(static_cast<std::size_t>(steps) + 1);
  for (std::size_t i = 1; i < batches.size(); ++i) batches[i] = batches[i - 1] + stride;
  return batches;
}

/// The stretches of `expected` that `present` lacks, in a time that depends only on `present`.
auto gaps_in(const std::vector<std::int64_t>& expected, const std::map<Label, bool>& present) {
  std::vector<std::pair<std::size_t, std::size_t>> gaps;
  std::size_t next = 0;
  for (const auto& [batch, is_bad] : present) {
    if (!batch) continue;
    const std::size_t place = std::ranges::lower_bound(expected, *batch) - expected.begin();
    if (place > next) gaps.emplace_back(next, place);
    next = place + 1;
  }
  if (next < expected.size()) gaps.emplace_back(next, expected.size());
  return gaps;
}

}  // namespace

std::size_t RankSummary::count_missing_batches() const {
  std::size_t count = 0;
  for (const auto& [begin, end] : missing_batches) count += end - begin;
  return count;
}

std::vector<std::int64_t> ScanReport::batches_missing_on(const RankSummary& rank,
                                                         std::size_t most) const {
  std::vector<std::int64_t> missing;
  for (const auto& [begin, end] : rank.missing_batches) {
    for (std::size_t i = begin; i < end && missing.size() < most; ++i)
      missing.push_back(expected_batches[i]);
  }
  return missing;
}

std::string_view name_of(RankSummary::State state) {
  constexpr std::array<std::string_view, 4> kNames = {"clean", "made", "received", "undecided"};
  return kNames[static_cast<std::size_t>(state)];
}

Ranks ScanReport::ranks_that(RankSummary::State state) const {
  Ranks found;
  for (const RankSummary& rank : ranks) {
    if (rank.state == state) found.push_back(rank.rank);
  }
  return found;
}

void summarize_ranks(ScanReport& report) {
  const Run& run = report.run;
  if (!has_many_ranks(run) && run.world_size < 2) return;
  // For each rank and batch, whether it is bad.
  std::map<std::int64_t, std::map<Label, bool>> passes;
  std::set<std::int64_t> seen;
  for (std::size_t i = 0; i < run.tensors.size(); ++i) {
    const Tensor& tensor = run.tensors[i];
    if (!tensor.rank) continue;
    passes[*tensor.rank][tensor.batch] |= report.checks[i].abnormal();
    if (tensor.batch) seen.insert(*tensor.batch);
  }
  if (passes.empty()) return;
  if (!run.filtered) report.expected_batches = expected_batches(seen);
  std::set<std::int64_t> present;
  for (const auto& entry : passes) {
    present.insert(entry.first);
    RankSummary& summary = report.ranks.emplace_back(RankSummary{entry.first});
    for (const auto& [batch, is_bad] : entry.second) {
      if (is_bad) summary.bad_batches.push_back(batch);
    }
    summary.missing_batches = gaps_in(report.expected_batches, entry.second);
  }
  if (!run.filtered && !report.stopped_early) report.missing_ranks = absent_ranks(run, present);
}

}  // namespace numcheck
