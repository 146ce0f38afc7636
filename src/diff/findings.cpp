#include "src/diff/findings.hpp"

#include <algorithm>

#include "src/diff/diagnosis/diagnose.hpp"
#include "src/diff/divergences.hpp"
#include "src/diff/rule/confidence.hpp"
#include "src/diff/rule/constants.hpp"
#include "src/engine/summary_builder.hpp"

namespace numcheck {
namespace {

/// A diagnosis reads its pair again, and two unrelated checkpoints diverge in every tensor. So
/// after the first, diagnoses end at this many pairs or values.
constexpr std::size_t kMostDiagnosed = 32;
constexpr std::uint64_t kMostDiagnosedValues = 1 << 22;
/// While none is certain, they go on for so many pairs whatever their size.
constexpr std::size_t kDiagnosedUntilCertain = 4;

/// The error that came into a pair from those just before it.
double error_before(std::span<const Pair> pairs, std::size_t pair) {
  constexpr std::size_t kJustBefore = 8;
  double largest = 0;
  for (const Pair& earlier : pairs.first(pair).last(std::min(pair, kJustBefore))) {
    if (earlier.error && earlier.reason == Reason::none)
      largest = std::max(largest, earlier.error->l2);
  }
  return largest;
}

void diagnose_entry(const PairedRuns& runs, std::span<Pair> pairs, const JudgeOptions& judging,
                    ErrorEntry& entry) {
  const std::size_t place = entry.divergence.pair;
  Pair& pair = pairs[place];
  const CompareJob job = runs.job_of(place);
  const Precision stored = std::max(precision_of(job.ref.dtype), precision_of(job.other.dtype));
  const double unit = std::max(rule::roundoff(std::max(judging.usual.compute, stored)),
                               judging.quantization ? judging.quantization->error : 0);
  const double rounding = entry.explained ? std::max(entry.explained->l2, 2 * unit) : 8 * unit;
  const double noise = std::max(3 * unit, 2 * error_before(pairs, place));
  if (pair.reason == Reason::tolerance && has_plain_values(pair, job)) {
    if (const auto worst = find_worst_violation(job)) pair.worst = worst;
  }
  diagnose({job, pair, std::min(rounding, 0.3), noise, judging.usual.compute,
            side_on_grid(runs, pairs, place, judging.usual)},
           entry.divergence);
}

}  // namespace

void report_divergences(const PairedRuns& runs, Comparison& comparison, const JudgeOptions& judging,
                        const Shards& shards, const std::optional<MapSize>& map_size,
                        DiffReport& report) {
  const std::span<Pair> pairs = comparison.pairs;
  const auto reading = [&](std::size_t pair, FunctionRef<void()> work) {
    try {
      work();
    } catch (const std::exception&) {
      report.errors.push_back(error_of(runs.other.tensors[pairs[pair].other], current_failure()));
    }
  };
  const bool trains =
      std::ranges::any_of(pairs, [](const Pair& pair) { return is_gradient(pair.evidence.role); });
  std::uint64_t values = 0;
  const Tensor* first_certain = nullptr;
  for (ErrorEntry& entry : find_entries(report, runs.pairing, pairs, comparison.errors)) {
    Divergence& divergence = entry.divergence;
    const Tensor& tensor = runs.tensor_of(divergence.pair);
    // A wrong gradient or activation changes every weight in the next step.
    if (trains && first_certain != nullptr &&
        (tensor.batch > first_certain->batch ||
         (is_gradient(tensor.role) && !is_gradient(first_certain->role))))
      continue;
    const std::size_t listed = report.divergences.size();
    values += listed == 0 ? 0 : pairs[divergence.pair].evidence.count;
    divergence.confidence = confidence_in(entry, runs, pairs, judging.rule);
    const bool may_be_first =
        first_certain == nullptr &&
        (listed < kDiagnosedUntilCertain || divergence.confidence == Confidence::certain);
    if (may_be_first || (listed < kMostDiagnosed && values <= kMostDiagnosedValues)) {
      reading(divergence.pair, [&] {
        diagnose_entry(runs, pairs, judging, entry);
        divergence.wrong_ranks =
            shards.blame(runs.pairing.matches[divergence.pair], pairs[divergence.pair]);
      });
      divergence.confidence = confidence_in(entry, runs, pairs, judging.rule);
    }
    if (first_certain == nullptr && divergence.confidence == Confidence::certain)
      first_certain = &tensor;
    report.divergences.push_back(std::move(divergence));
  }
  const Divergence* first = report.first_divergent();
  if (!map_size || first == nullptr || pairs[first->pair].by_statistics ||
      pairs[first->pair].reason == Reason::shape)
    return;
  reading(first->pair,
          [&] { report.difference = summarize_difference(runs.job_of(first->pair), *map_size); });
}

}  // namespace numcheck
