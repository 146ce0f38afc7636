#include "numcheck/diff.hpp"

#include <algorithm>
#include <span>
#include <unordered_map>
#include <utility>

#include <fmt/format.h>

#include "numcheck/error.hpp"
#include "numcheck/selection.hpp"
#include "src/base/parallel.hpp"
#include "src/base/text.hpp"
#include "src/cluster/hosts.hpp"
#include "src/diff/align/suggest.hpp"
#include "src/diff/diagnosis/diagnose.hpp"
#include "src/diff/first.hpp"
#include "src/diff/precision.hpp"
#include "src/diff/rule/rounding.hpp"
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
        shards_(report, options),
        pairing_(pair_and_assemble()),
        judging_{pairing_.follows_other ? report.other : report.ref,
                 pairing_.follows_other ? &Match::other : &Match::ref, pairing_.matches,
                 options.rule} {}

  void run() {
    report_unpaired();
    if (noise_run_) measure_noise();
    compare_pairs();
    const std::optional<First> first = find_first(report_.pairs, judging_);
    report_.order = judging_.lead.order;
    report_.order_certain = first ? first->certain : judging_.lead.order_certain();
    report_.order_doubt = judging_.lead.order_doubt.empty()
                              ? Message("several layers share one time or position")
                              : judging_.lead.order_doubt;
    if (first) look_again(report_.divergence.emplace(first->divergence));
    remove_unread();
    add_notes();
  }

 private:
  Pairing pair_and_assemble() {
    Pairing pairing = pair_runs(report_.ref, report_.other, options_);
    shards_.assemble(pairing, compute_);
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
    const auto only_casts = [](const Run& run, const std::vector<std::size_t>& places) {
      return std::ranges::all_of(places, [&](std::size_t i) {
        const Tensor& tensor = run.tensors[i];
        return tensor.recorded &&
               (tensor.layer_class == "cast" || tensor.layer_class == "cast_grad");
      });
    };
    // Casts are how a mixed-precision log is meant to differ from a plain one.
    report_.ignore_missing =
        report_.ignore_missing || (only_casts(report_.ref, report_.only_in_ref) &&
                                   only_casts(report_.other, report_.only_in_new));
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
    noise_ = gather_evidence(report_.ref, *noise_run_,
                             pair_runs(report_.ref, *noise_run_, plain).matches, plain, compute_);
    std::unordered_map<std::size_t, const PairEvidence*> by_ref;
    std::size_t unrelated = 0;
    for (const PairEvidence& evidence : noise_) {
      if (evidence.error) report_.errors.push_back(*evidence.error);
      unrelated +=
          evidence.pair.error && evidence.pair.error->l2 > 0.7 && !is_gradient(evidence.role) ? 1
                                                                                              : 0;
      if (evidence.pair.error && evidence.pair.verdict != Verdict::diverged)
        by_ref[evidence.match.ref] = &evidence;
    }
    for (const Match& match : pairing_.matches) noise_of_pair_.push_back(by_ref[match.ref]);
    judging_.noise = noise_of_pair_;
    if (4 * unrelated > noise_.size()) {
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
      bytes += judging_.tensor_of(matches[end]).bytes();
    }
    return end_of_frame(end);
  }

  [[nodiscard]] std::size_t end_of_frame(std::size_t end) const {
    const std::vector<Match>& matches = pairing_.matches;
    const auto continues = [&](const Tensor& a, const Tensor& b) {
      return a.layer == b.layer && a.call == b.call && a.shares_pass_with(b);
    };
    while (end < matches.size() &&
           continues(judging_.tensor_of(matches[end - 1]), judging_.tensor_of(matches[end])))
      ++end;
    return end;
  }

  void compare_pairs() {
    const std::span<const Match> matches = pairing_.matches;
    Compute quiet = compute_;
    if (options_.fail_fast) quiet.progress = nullptr;
    while (evidence_.size() < matches.size()) {
      const std::size_t begin = evidence_.size();
      append(evidence_,
             gather_evidence(report_.ref, report_.other,
                             matches.subspan(begin, end_of_step(begin) - begin), options_, quiet));
      judge();
      const auto bad = std::ranges::find(report_.pairs, Verdict::diverged, &Pair::verdict);
      if (!options_.fail_fast || bad == report_.pairs.end()) continue;
      // The rest may show that the run is meant to compute as coarsely as this tensor.
      const PairEvidence& shown = evidence_[static_cast<std::size_t>(bad - report_.pairs.begin())];
      if (options_.rule == Rule::automatic && judging_.inferred &&
          evidence_.size() < matches.size() &&
          std::max(shown.ref.computed, shown.other.computed) > judging_.compute) {
        continue;
      }
      const std::size_t kept =
          end_of_frame(static_cast<std::size_t>(bad - report_.pairs.begin()) + 1);
      report_.stopped_early = kept < matches.size();
      report_.pairs.resize(kept);
      evidence_.resize(kept);
      break;
    }
  }

  void judge() {
    report_.ref_precision = infer_precision(evidence_, &PairEvidence::ref);
    report_.other_precision = infer_precision(evidence_, &PairEvidence::other);
    // Measured noise leaves nothing to infer from NEW.
    const SidePrecision other =
        noise_run_ ? infer_precision(noise_, &PairEvidence::other) : report_.other_precision;
    judging_.compute =
        options_.precision.value_or(std::max(report_.ref_precision.compute, other.compute));
    judging_.weights =
        options_.precision.value_or(std::max(report_.ref_precision.weights, other.weights));
    judging_.inferred = !options_.precision && !noise_run_;
    report_.pairs = judge_pairs(evidence_, judging_);
  }

  /// The error that came into a pair from those just before it.
  [[nodiscard]] double error_before(std::size_t pair) const {
    double largest = 0;
    for (std::size_t i = pair - std::min<std::size_t>(pair, 8); i < pair; ++i) {
      const Pair& earlier = report_.pairs[i];
      if (earlier.error && earlier.reason == Reason::none)
        largest = std::max(largest, earlier.error->l2);
    }
    return largest;
  }

  void look_again(Divergence& divergence) {
    const PairEvidence& evidence = evidence_[divergence.pair];
    Pair& pair = report_.pairs[divergence.pair];
    const Tensor& other = report_.other.tensors[pair.other];
    try {
      const CompareJob job =
          make_job(report_.ref.tensors[pair.ref], other, evidence.match.rule, options_);
      const Precision stored = std::max(precision_of(job.ref.dtype), precision_of(job.other.dtype));
      const double rounding =
          pair.allowed ? pair.allowed->l2 : 8 * roundoff(std::max(judging_.compute, stored));
      const double noise = std::max(3 * roundoff(std::max(judging_.compute, stored)),
                                    2 * error_before(divergence.pair));
      if (pair.reason == Reason::tolerance && !pair.by_statistics && !is_complex(job.ref.dtype)) {
        if (const auto worst = find_worst_violation(job)) pair.worst = worst;
      }
      diagnose({job, evidence, pair, std::min(rounding, 0.3), noise, judging_.compute}, divergence);
      if (options_.map_size && !pair.by_statistics && pair.reason != Reason::shape)
        divergence.summary = summarize_difference(job, *options_.map_size);
      divergence.wrong_ranks = shards_.blame(evidence.match, pair);
    } catch (const std::exception&) {
      report_.errors.push_back(error_of(other, current_failure()));
    }
  }

  void remove_unread() {
    std::vector<Pair> kept;
    kept.reserve(evidence_.size());
    for (std::size_t i = 0; i < evidence_.size(); ++i) {
      if (evidence_[i].error) {
        report_.errors.push_back(*evidence_[i].error);
        continue;
      }
      Pair& pair = report_.pairs[i];
      pair.assembled = shards_.assembled(evidence_[i].match);
      if (evidence_[i].within_tolerance || !evidence_[i].holds_floats ||
          options_.rule == Rule::exact)
        pair.allowed.reset();
      if (report_.divergence && report_.divergence->pair == i)
        report_.divergence->pair = kept.size();
      if (!report_.first_different && pair.verdict != Verdict::identical)
        report_.first_different = kept.size();
      kept.push_back(std::move(pair));
    }
    report_.pairs = std::move(kept);
  }

  void add_notes() {
    if (const auto count =
            static_cast<std::size_t>(std::ranges::count_if(report_.pairs, &Pair::by_statistics));
        count > 0) {
      report_.notes.push_back(fmt::format(
          "{} compared by statistics alone, which are weaker evidence than values: they miss "
          "transposed, shifted and small local errors",
          counted(count, "pair")));
    }
    for (const auto& entry : options_.tolerances) {
      const auto matches = [&](const Tensor& tensor) {
        return glob_matches(entry.first, tensor.name);
      };
      if (std::ranges::none_of(report_.ref.tensors, matches) &&
          std::ranges::none_of(report_.other.tensors, matches)) {
        report_.notes.push_back(fmt::format("the rule for '{}' matches no tensor", entry.first));
      }
    }
    const auto has_gradient = [](const PairEvidence& evidence) {
      return is_gradient(evidence.role);
    };
    if (options_.loss_scale != 1 && !report_.stopped_early &&
        std::ranges::none_of(evidence_, has_gradient)) {
      report_.notes.emplace_back(Topic::idle_loss_scale);
    }
    const auto spoiled = std::ranges::find_if(
        evidence_, [](const PairEvidence& e) { return e.differences.shared_nans > 0; });
    if (spoiled != evidence_.end()) {
      report_.notes.emplace_back(fmt::format("both runs have NaN in the same places, first in {}",
                                             report_.ref.tensors[spoiled->match.ref].name),
                                 Remedy::scan_for_cause);
    }
  }

  DiffReport& report_;
  const std::optional<Run>& noise_run_;
  const DiffOptions& options_;
  const Compute& compute_;
  Shards shards_;
  Pairing pairing_;
  JudgeOptions judging_;
  std::vector<PairEvidence> evidence_, noise_;
  std::vector<const PairEvidence*> noise_of_pair_;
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
