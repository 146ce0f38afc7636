#include "src/diff/evidence.hpp"

#include <algorithm>
#include <span>
#include <variant>

#include "numcheck/error.hpp"
#include "src/diff/by_statistics.hpp"
#include "src/diff/precision.hpp"
#include "src/engine/measure.hpp"
#include "src/scan/judge.hpp"

namespace numcheck {
namespace {

double ratio(Number part, Number whole) {
  return part == 0 ? 0 : static_cast<double>(part / whole);
}

void read_differences(const CompareJob& job, const Differences& found, PairEvidence& evidence) {
  Pair& pair = evidence.pair;
  evidence.differences = found;
  evidence.ref = show_precision(job.ref.dtype, found.ref_bits, found.other_bits, found.compared);
  evidence.other =
      show_precision(job.other.dtype, found.other_bits, found.ref_bits, found.compared);
  pair.error = measures_of(found);
  pair.max_abs = found.max_abs;
  if (found.aa > 0 && found.bb > 0) {
    // From the differences, which are precise where the cosine is close to 1.
    const Number gap = std::sqrt(found.aa) - std::sqrt(found.bb);
    pair.cosine = std::clamp<Number>(
        1 - (found.dd - gap * gap) / (2 * std::sqrt(found.aa * found.bb)), -1, 1);
    if (found.dd == 0) pair.cosine = 1;
    if (pair.cosine < 0.9)
      pair.cosine =
          std::clamp<Number>((found.aa + found.ad) / std::sqrt(found.aa * found.bb), -1, 1);
  }
  const std::uint64_t worst = found.first_mismatch == kNowhere ? found.worst : found.first_mismatch;
  if (worst != kNowhere) pair.worst = worst;
  if (job.options.tolerance) evidence.within_tolerance = !found.violates_tolerance;
  pair.verdict = found.identical() ? Verdict::identical : Verdict::close;
  if (found.mask_mismatches > 0) pair.reason = Reason::mask;
  if (found.non_finite_mismatches > 0) pair.reason = Reason::non_finite;
}

class Gatherer {
 public:
  Gatherer(const Run& ref, const Run& other, const DiffOptions& options)
      : ref_(ref), other_(other), options_(options) {}

  void add(const Match& match) {
    const Tensor& a = ref_.tensors[match.ref];
    const Tensor& b = other_.tensors[match.other];
    PairEvidence& evidence = all_.emplace_back(PairEvidence{match, {match.ref, match.other}});
    evidence.role = a.role == Role::none ? b.role : a.role;
    evidence.holds_floats = holds_floats(a) && holds_floats(b);
    if (a.error || b.error) return void(evidence.error = error_of(a.error ? a : b));
    try {
      CompareJob job = make_job(a, b, match.rule, options_);
      evidence.pair.shape = job.ref.shape;
      evidence.pair.by_statistics = a.recorded || b.recorded;
      const bool shapeless = (a.recorded && !a.shape_known) || (b.recorded && !b.shape_known);
      if (!shapeless && !can_be_compared(job)) {
        evidence.pair.reason = Reason::shape;
      } else if (evidence.pair.by_statistics) {
        add_figures(a, job.ref);
        add_figures(b, job.other);
        figure_pairs_.emplace_back(all_.size() - 1, job.options);
      } else {
        jobs_.push_back(std::move(job));
        owners_.push_back(all_.size() - 1);
      }
    } catch (const Error& failure) {
      evidence.error = error_of(b, failure.message());
    }
  }

  std::vector<PairEvidence> finish(const Compute& compute) {
    const std::vector<Outcome<Differences>> results = compare(jobs_, compute);
    for (std::size_t i = 0; i < results.size(); ++i) {
      PairEvidence& evidence = all_[owners_[i]];
      if (const auto* failure = std::get_if<Message>(&results[i])) {
        note_failure(evidence, *failure);
      } else {
        read_differences(jobs_[i], std::get<Differences>(results[i]), evidence);
      }
    }
    finish_figures(compute);
    for (PairEvidence& evidence : all_) {
      if (evidence.pair.reason != Reason::none) evidence.pair.verdict = Verdict::diverged;
    }
    return std::move(all_);
  }

 private:
  void add_figures(const Tensor& tensor, const View& view) {
    Tensor& side = sides_.emplace_back(tensor);
    side.shape = view.shape;
    if (side.source) side.source = view.source;
  }

  void note_failure(PairEvidence& evidence, const Message& failure) const {
    evidence.error = error_of(failure.side == Side::other ? other_.tensors[evidence.match.other]
                                                          : ref_.tensors[evidence.match.ref],
                              failure);
  }

  void finish_figures(const Compute& compute) {
    std::vector<Statistics> statistics(sides_.size());
    std::vector<Message> failures(sides_.size());
    measure(sides_, {}, compute, [&](std::size_t i, Outcome<Statistics>&& outcome) {
      if (auto* failure = std::get_if<Message>(&outcome)) {
        failures[i] = failure->about(i % 2 == 0 ? Side::ref : Side::other);
      } else {
        statistics[i] = std::get<Statistics>(std::move(outcome));
      }
      return std::optional<std::size_t>();
    });
    for (std::size_t i = 0; i < figure_pairs_.size(); ++i) {
      PairEvidence& evidence = all_[figure_pairs_[i].first];
      if (const Message& failure = failures[failures[2 * i].empty() ? 2 * i + 1 : 2 * i];
          !failure.empty()) {
        note_failure(evidence, failure);
      } else if (!compare_statistics({sides_[2 * i], statistics[2 * i]},
                                     {sides_[2 * i + 1], statistics[2 * i + 1]},
                                     figure_pairs_[i].second, evidence)) {
        note_failure(
            evidence,
            Message(
                "the two sides have no figure in common to compare; record min, max, mean and std")
                .about(Side::other));
      }
    }
  }

  const Run& ref_;
  const Run& other_;
  const DiffOptions& options_;
  std::vector<PairEvidence> all_;
  std::vector<CompareJob> jobs_;
  std::vector<std::size_t> owners_;
  /// Two for each of `figure_pairs_`.
  std::vector<Tensor> sides_;
  std::vector<std::pair<std::size_t, CompareOptions>> figure_pairs_;
};

void apply_rule(const MapRule& rule, CompareJob& job) {
  try {
    if ((!rule.slice.empty() && !job.other.source) ||
        (!rule.ref_slice.empty() && !job.ref.source)) {
      throw Error("figures without values cannot be sliced");
    }
    if (!rule.permute.empty() && rule.permute.size() != job.other.shape.size()) {
      throw Error("permute has {} axes, but the shape is {}", rule.permute.size(),
                  to_string(job.other.shape));
    }
    if (!rule.permute.empty()) job.other = job.other.permuted(rule.permute);
    if (!rule.slice.empty()) job.other = job.other.sliced(rule.slice.within(job.other.shape));
    if (!rule.ref_slice.empty()) job.ref = job.ref.sliced(rule.ref_slice.within(job.ref.shape));
  } catch (const Error& failure) {
    throw Error("{}: {}; correct the rule", rule.origin, failure.what());
  }
  job.options.scale *= rule.scale;
  if (rule.tolerance) job.options.tolerance = rule.tolerance;
}

}  // namespace

Measures measures_of(const Differences& found) {
  const Number typical =
      std::sqrt(found.aa / std::max<std::uint64_t>(1, found.compared - found.ref_zeros));
  return {std::sqrt(ratio(found.dd, found.aa)), ratio(found.abs_d, found.abs_a),
          ratio(std::abs(found.growth), found.abs_a), ratio(found.excess, typical)};
}

bool can_be_compared(const CompareJob& job) {
  return job.ref.shape == job.other.shape &&
         is_complex(job.ref.dtype) == is_complex(job.other.dtype);
}

CompareJob make_job(const Tensor& ref, const Tensor& other, const MapRule* rule,
                    const DiffOptions& options) {
  CompareJob job{view_of(ref), view_of(other)};
  if (is_gradient(ref.role) || is_gradient(other.role)) job.options.scale = 1 / options.loss_scale;
  if (options.rule == Rule::tolerance) job.options.tolerance = options.tolerance;
  for (const auto& [glob, tolerance] : options.tolerances) {
    if (glob_matches(glob, ref.name) || glob_matches(glob, other.name))
      job.options.tolerance = tolerance;
  }
  const auto same_count = [&] {
    return element_count(job.ref.shape) == element_count(job.other.shape);
  };
  // A raw file that is to be permuted holds REF's axes in another order.
  if (rule != nullptr && !other.shape_known && same_count() &&
      rule->permute.size() == ref.shape.size()) {
    Shape stored = ref.shape;
    for (std::size_t axis = 0; axis < stored.size(); ++axis)
      stored[rule->permute[axis]] = ref.shape[axis];
    job.other = job.other.reshaped(stored);
  }
  if (rule != nullptr) apply_rule(*rule, job);
  job.options.masks_agree = !job.options.tolerance && options.rule != Rule::exact;
  if (!ref.shape_known && job.ref.shape.size() == 1 && same_count()) {
    job.ref = job.ref.reshaped(job.other.shape);
  } else if ((!other.shape_known && job.other.shape.size() == 1 && same_count()) ||
             without_unit_axes(job.ref.shape) == without_unit_axes(job.other.shape)) {
    job.other = job.other.reshaped(job.ref.shape);
  }
  return job;
}

std::vector<PairEvidence> gather_evidence(const Run& ref, const Run& other,
                                          std::span<const Match> matches,
                                          const DiffOptions& options, const Compute& compute) {
  Gatherer gatherer(ref, other, options);
  for (const Match& match : matches) gatherer.add(match);
  return gatherer.finish(compute);
}

}  // namespace numcheck
