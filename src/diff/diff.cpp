#include "numcheck/diff.hpp"

#include <algorithm>
#include <span>
#include <utility>

#include <fmt/format.h>

#include "numcheck/error.hpp"
#include "src/base/memory.hpp"
#include "src/base/text.hpp"
#include "src/cluster/hosts.hpp"
#include "src/diff/align/suggest.hpp"
#include "src/diff/diagnosis/diagnose.hpp"
#include "src/diff/first.hpp"
#include "src/diff/notes.hpp"
#include "src/diff/precision.hpp"
#include "src/diff/rule/rounding.hpp"
#include "src/diff/rule/verdicts.hpp"
#include "src/diff/shards/gather.hpp"
#include "src/engine/summary_builder.hpp"

namespace numcheck {
namespace {

template <class T>
void append(std::vector<T>& to, std::vector<T> more) {
  to.insert(to.end(), std::make_move_iterator(more.begin()), std::make_move_iterator(more.end()));
}

class Differ {
 public:
  Differ(DiffReport& report, const std::optional<Run>& noise, const DiffOptions& options,
         const Compute& compute)
      : report_(report),
        noise_run_(noise),
        options_(options),
        compute_(compute),
        jobs_(options),
        shards_(report, options, jobs_),
        pairing_(pair_and_assemble()),
        judging_{pairing_.lead == Side::other ? report.other : report.ref, pairing_.lead,
                 pairing_.matches, options.rule} {}

  void run() {
    report_unpaired();
    if (noise_run_) measure_noise();
    compare_pairs();
    name_first_divergence(report_, pairing_, pairs(), comparison_.errors);
    if (report_.divergence) look_again(*report_.divergence);
    hand_over_pairs();
    add_notes(report_, options_);
  }

 private:
  std::vector<Pair>& pairs() { return comparison_.pairs; }

  Pairing pair_and_assemble() {
    Pairing pairing = pair_runs(report_.ref, report_.other, options_);
    shards_.assemble(pairing, compute_);
    release_freed_memory();
    return pairing;
  }

  void report_unpaired() {
    report_.hint = suggest_pairing(report_.ref, report_.other, pairing_, options_);
    report_.filtered = report_.filtered || pairing_.filtered;
    append(report_.errors, pairing_.errors);
    append(report_.notes, pairing_.notes);
    const auto add = [&](const Run& run, const std::vector<std::size_t>& places,
                         std::vector<std::size_t>& list) {
      for (const std::size_t i : places) {
        run.tensors[i].error ? report_.errors.push_back(error_of(run.tensors[i]))
                             : list.push_back(i);
      }
    };
    add(report_.ref, pairing_.only_in_ref, report_.only_in_ref);
    add(report_.other, pairing_.only_in_new, report_.only_in_new);
    const auto are_expected = [](const Run& run, const std::vector<std::size_t>& places) {
      return std::ranges::all_of(places,
                                 [&](std::size_t i) { return run.tensors[i].may_be_unpaired; });
    };
    report_.ignore_missing =
        report_.ignore_missing || (are_expected(report_.ref, report_.only_in_ref) &&
                                   are_expected(report_.other, report_.only_in_new));
    if (pairing_.matches.empty() && report_.errors.empty()) {
      report_.errors.push_back(
          {.reason = report_.has_unpaired()
                         ? Message(Topic::nothing_paired)
                         : Message("nothing to compare: the filters match no tensor")});
    }
  }

  void reject_noise(const Message& reason) {
    report_.errors.push_back({.reason = reason.about(Side::noise)});
  }

  /// The second healthy run is named as REF is, so no map applies to it.
  void measure_noise() {
    const DiffOptions plain{.include = options_.include, .exclude = options_.exclude};
    compare_matches(report_.ref, *noise_run_, pair_runs(report_.ref, *noise_run_, plain).matches,
                    JobMaker(plain), compute_, noise_);
    for (const auto& [pair, error] : noise_.errors) report_.errors.push_back(error);
    std::vector<const Pair*> by_ref(report_.ref.tensors.size());
    std::size_t unrelated = 0;
    for (const Pair& pair : noise_.pairs) {
      if (!pair.error) continue;
      unrelated += pair.error->l2 > 0.7 && !is_gradient(pair.evidence.role) ? 1 : 0;
      if (pair.verdict != Verdict::diverged) by_ref[pair.ref] = &pair;
    }
    for (const Match& match : pairing_.matches) noise_of_pair_.push_back(by_ref[match.ref]);
    judging_.noise = noise_of_pair_;
    if (4 * unrelated > noise_.pairs.size()) {
      reject_noise(
          "that run is unrelated to REF, and would excuse anything; give one of the same model and "
          "inputs");
    }
    const auto lacking = static_cast<std::size_t>(std::ranges::count(noise_of_pair_, nullptr));
    if (lacking > 0 && lacking == noise_of_pair_.size()) {
      reject_noise("none of its tensors pairs with those of REF; it must be named as REF is");
    } else if (lacking > 0) {
      report_.notes.push_back({Topic::partial_noise, {counted(lacking, "tensor")}});
    }
  }

  /// To stop at the first divergence, reading goes in steps that end with a frame. They grow, so
  /// that judging everything again after each stays cheap.
  [[nodiscard]] std::size_t end_of_step(std::size_t begin) const {
    constexpr std::uint64_t kStepBytes = 32 << 20;
    const std::vector<Match>& matches = pairing_.matches;
    if (!options_.fail_fast) return matches.size();
    std::size_t end = begin;
    for (std::uint64_t bytes = 0;
         end < matches.size() &&
         ((bytes < kStepBytes && end < begin + 16) || end < begin + begin / 16);
         ++end) {
      bytes += judging_.tensor_of(end).bytes();
    }
    return end_of_frame(end);
  }

  [[nodiscard]] std::size_t end_of_frame(std::size_t end) const {
    const std::vector<Match>& matches = pairing_.matches;
    const auto continues = [&](const Tensor& a, const Tensor& b) {
      return a.layer == b.layer && a.call == b.call && a.pass() == b.pass();
    };
    while (end < matches.size() && continues(judging_.tensor_of(end - 1), judging_.tensor_of(end)))
      ++end;
    return end;
  }

  void compare_pairs() {
    const std::span<const Match> matches = pairing_.matches;
    Compute quiet = compute_;
    if (options_.fail_fast) quiet.progress = nullptr;
    pairs().reserve(matches.size());
    while (pairs().size() < matches.size()) {
      const std::size_t begin = pairs().size();
      compare_matches(report_.ref, report_.other,
                      matches.subspan(begin, end_of_step(begin) - begin), jobs_, quiet,
                      comparison_);
      judge();
      const auto bad = std::ranges::find(pairs(), Verdict::diverged, &Pair::verdict);
      if (!options_.fail_fast || bad == pairs().end()) continue;
      // The rest may show that the run is meant to compute as coarsely as this tensor.
      if (options_.rule == Rule::automatic && judging_.inferred &&
          pairs().size() < matches.size() &&
          std::max(bad->evidence.ref.computed, bad->evidence.other.computed) > judging_.compute) {
        continue;
      }
      const std::size_t kept = end_of_frame(static_cast<std::size_t>(bad - pairs().begin()) + 1);
      report_.stopped_early = kept < matches.size();
      pairs().resize(kept);
      comparison_.errors.erase(comparison_.errors.lower_bound(kept), comparison_.errors.end());
      break;
    }
  }

  void judge() {
    report_.ref_precision = infer_precision(pairs(), &PairEvidence::ref);
    report_.other_precision = infer_precision(pairs(), &PairEvidence::other);
    // Measured noise leaves nothing to infer from NEW.
    const SidePrecision other =
        noise_run_ ? infer_precision(noise_.pairs, &PairEvidence::other) : report_.other_precision;
    judging_.compute =
        options_.precision.value_or(std::max(report_.ref_precision.compute, other.compute));
    judging_.weights =
        options_.precision.value_or(std::max(report_.ref_precision.weights, other.weights));
    judging_.inferred = !options_.precision && !noise_run_;
    judge_pairs(pairs(), judging_);
  }

  /// The error that came into a pair from those just before it.
  [[nodiscard]] double error_before(std::size_t pair) const {
    double largest = 0;
    for (std::size_t i = pair - std::min<std::size_t>(pair, 8); i < pair; ++i) {
      const Pair& earlier = comparison_.pairs[i];
      if (earlier.error && earlier.reason == Reason::none)
        largest = std::max(largest, earlier.error->l2);
    }
    return largest;
  }

  void look_again(Divergence& divergence) {
    const Match& match = pairing_.matches[divergence.pair];
    Pair& pair = pairs()[divergence.pair];
    const Tensor& other = report_.other.tensors[pair.other];
    try {
      const CompareJob job = jobs_.make(report_.ref.tensors[pair.ref], other, match.rule);
      const Precision stored = std::max(precision_of(job.ref.dtype), precision_of(job.other.dtype));
      const double rounding =
          pair.allowed ? pair.allowed->l2 : 8 * roundoff(std::max(judging_.compute, stored));
      const double noise = std::max(3 * roundoff(std::max(judging_.compute, stored)),
                                    2 * error_before(divergence.pair));
      if (pair.reason == Reason::tolerance && !pair.by_statistics && !is_complex(job.ref.dtype)) {
        if (const auto worst = find_worst_violation(job)) pair.worst = worst;
      }
      diagnose({job, pair, std::min(rounding, 0.3), noise, judging_.compute}, divergence);
      if (options_.map_size && !pair.by_statistics && pair.reason != Reason::shape)
        divergence.summary = summarize_difference(job, *options_.map_size);
      divergence.wrong_ranks = shards_.blame(match, pair);
    } catch (const std::exception&) {
      report_.errors.push_back(error_of(other, current_failure()));
    }
  }

  /// Gives the report the pairs that could be read, and the errors of the others.
  void hand_over_pairs() {
    std::size_t kept = 0;
    for (std::size_t i = 0; i < pairs().size(); ++i) {
      if (const auto error = comparison_.errors.find(i); error != comparison_.errors.end()) {
        report_.errors.push_back(error->second);
        continue;
      }
      Pair& pair = pairs()[i];
      pair.assembled = shards_.assembled(pairing_.matches[i]);
      if (pair.evidence.within_tolerance || !pair.evidence.holds_floats ||
          options_.rule == Rule::exact)
        pair.allowed.reset();
      if (report_.divergence && report_.divergence->pair == i) report_.divergence->pair = kept;
      if (!report_.first_different && pair.verdict != Verdict::identical)
        report_.first_different = kept;
      pairs()[kept++] = pair;
    }
    pairs().resize(kept);
    report_.pairs = std::move(pairs());
  }

  DiffReport& report_;
  const std::optional<Run>& noise_run_;
  const DiffOptions& options_;
  const Compute& compute_;
  JobMaker jobs_;
  Shards shards_;
  Pairing pairing_;
  JudgeOptions judging_;
  Comparison comparison_, noise_;
  std::vector<const Pair*> noise_of_pair_;
};

void take_diagnostics(Run& run, Side side, DiffReport& report) {
  append(report.errors, std::exchange(run.errors, {}));
  append(report.skipped, std::exchange(run.skipped, {}));
  for (const Message& note : run.notes) report.notes.push_back(note.about(side));
  report.filtered = report.filtered || run.filtered;
}

}  // namespace

DiffReport diff(Run ref, Run other, std::optional<Run> noise, const DiffOptions& options,
                const Compute& compute) {
  for (const Run* run : {&ref, &other, noise ? &*noise : &ref}) {
    if (compute.cluster != nullptr && !all_see_the_same(*run, *compute.cluster)) {
      throw Error(Message(Topic::unshared_files));
    }
  }
  DiffReport report{.ref = std::move(ref),
                    .other = std::move(other),
                    .rule = options.rule,
                    .tolerance = options.tolerance,
                    .given_precision = options.precision,
                    .ignore_missing = options.ignore_missing};
  take_diagnostics(report.ref, Side::ref, report);
  take_diagnostics(report.other, Side::other, report);
  if (noise) take_diagnostics(*noise, Side::noise, report);
  Differ(report, noise, options, compute).run();
  return report;
}

}  // namespace numcheck
