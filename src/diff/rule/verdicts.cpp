#include "src/diff/rule/verdicts.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <span>
#include <unordered_map>

#include "src/classify/kinds.hpp"
#include "src/diff/rule/rounding.hpp"

namespace numcheck {
namespace {

using Places = std::vector<std::size_t>;

bool holds_under_every_rule(Reason reason) {
  return reason == Reason::shape || reason == Reason::non_finite || reason == Reason::mask;
}

/// One rank's batches, judged one after another.
class RankJudge {
 public:
  RankJudge(std::span<Pair> pairs, const JudgeOptions& judging)
      : pairs_(pairs), judging_(judging) {}

  void judge_batch(Places places, std::size_t activations, std::size_t gradients) {
    put_inputs_first(places);
    batch_ = places;
    neighbours_.reset();
    const bool trusted = judging_.lead.order_trusted;
    rule_.start_batch({.activations = judging_.rule == Rule::noise ? 1000 : activations,
                       .gradients = gradients,
                       .order_trusted = trusted,
                       .is_first = std::exchange(is_first_, false),
                       .has_ceiling = judging_.rule != Rule::noise});
    std::erase_if(places, [&](std::size_t i) { return judge(i); });
    // In a guessed order a late layer may have been judged before those that explain its error.
    if (!trusted) std::erase_if(places, [&](std::size_t i) { return judge(i); });
  }

 private:
  struct Earlier {
    Measures error;
    double rms = -1;  ///< Negative until it has been seen.
  };

  [[nodiscard]] const Tensor& tensor_at(std::size_t i) const { return judging_.tensor_of(i); }

  void put_inputs_first(Places& places) const {
    for (auto begin = places.begin(); begin != places.end();) {
      const auto end = std::find_if(begin, places.end(), [&](std::size_t i) {
        return tensor_at(i).layer != tensor_at(*begin).layer ||
               tensor_at(i).call != tensor_at(*begin).call;
      });
      std::stable_sort(begin, end, [&](std::size_t a, std::size_t b) {
        return pairs_[a].evidence.role < pairs_[b].evidence.role;
      });
      begin = end;
    }
  }

  /// Root mean squares in the batch, for each stream.
  struct Neighbours {
    std::array<double, 4> median = {};
    std::unordered_map<Name, std::array<double, 4>> largest_in_layer;
  };

  /// Few batches need them, so they are found on demand.
  const Neighbours& neighbours() {
    if (neighbours_) return *neighbours_;
    Neighbours& found = neighbours_.emplace();
    std::array<std::vector<double>, 4> sizes;
    for (const std::size_t i : batch_) {
      const PairEvidence& evidence = pairs_[i].evidence;
      const auto stream = static_cast<std::size_t>(stream_of(evidence.role));
      sizes.at(stream).push_back(evidence.rms);
      double& largest = found.largest_in_layer[tensor_at(i).layer].at(stream);
      largest = std::max(largest, evidence.rms);
    }
    for (std::size_t stream = 0; stream < sizes.size(); ++stream) {
      std::vector<double>& all = sizes.at(stream);
      const auto middle = all.begin() + std::ssize(all) / 2;
      std::ranges::nth_element(all, middle);
      found.median.at(stream) = all.empty() ? 0 : *middle;
    }
    return found;
  }

  /// A value that should be zero, such as the gradient of a key's bias, is all rounding error. It
  /// is judged against the size of what cancelled to make it.
  [[nodiscard]] bool is_near_zero(std::size_t i, const Observation& seen, const Measures& allowed) {
    const Pair& pair = pairs_[i];
    const PairEvidence& evidence = pair.evidence;
    const double error = evidence.rms_error;
    const Number both = std::max<Number>(evidence.rms, seen.by_statistics ? pair.max_abs : error);
    const auto stream = static_cast<std::size_t>(seen.stream);
    const double typical = neighbours().median.at(stream);
    const double sibling = neighbours().largest_in_layer.at(tensor_at(i).layer).at(stream);
    // A wrong factor or sign leaves the direction alone, and noise does not.
    const bool is_noisy_bias = pair.shape.size() <= 1 && !(std::abs(pair.cosine) > 0.98);
    if (seen.stream == Stream::weights && evidence.rms > 0)
      return is_noisy_bias && seen.drift > 0 && both <= sibling / 100;
    if (seen.stream == Stream::parameter_gradients && is_noisy_bias &&
        both <= 8 * seen.roundoff * std::max(sibling, typical))
      return true;
    // The output of a table that started at zero is all the optimizer's noise.
    if (seen.stream == Stream::activations && seen.drift > 0.05 &&
        both <= std::min(1e-3, 4 * seen.roundoff) * typical)
      return true;
    // A sum that happens to be small has the error of its terms.
    if (seen.stream == Stream::activations && seen.count < 8 && evidence.rms < typical &&
        error <= allowed.l2 * typical / 2)
      return true;
    return evidence.rms <= roundoff(Precision::f32) * typical && both <= seen.roundoff * typical;
  }

  [[nodiscard]] Observation observe(const Pair& pair) const {
    const PairEvidence& evidence = pair.evidence;
    const Stream stream = stream_of(evidence.role);
    Precision precision = std::max({judging_.compute, evidence.ref.stored, evidence.other.stored});
    // Until a narrow type shows, values that use all of f32 were computed in it.
    const bool still_wide = judging_.inferred && judging_.lead.order_trusted && !saw_narrow_ &&
                            stream == Stream::activations &&
                            evidence.ref.computed == Precision::f32 &&
                            evidence.other.computed == Precision::f32;
    if (still_wide) precision = Precision::f32;
    if (stream == Stream::weights) precision = std::max(precision, judging_.weights);
    if (pair.by_statistics) precision = std::max(precision, Precision::f32);

    const double l2 = pair.error->l2;

    const bool both_round = precision > Precision::f32 &&
                            std::min(evidence.ref.computed, evidence.other.computed) >= precision;
    return {.stream = stream,
            .error = *pair.error,
            .scatter = std::sqrt(std::max(0.0, l2 * l2 - evidence.gain * evidence.gain)),
            .spikiness = evidence.spikiness,
            .roundoff = roundoff(precision) * (both_round ? std::sqrt(2.0) : 1),
            .count = evidence.compared,
            .has_many_zeros = evidence.has_many_zeros,
            .by_statistics = pair.by_statistics,
            .is_distribution = evidence.is_distribution,
            .rms = evidence.rms};
  }

  [[nodiscard]] Reason why_diverged(std::size_t i, const Observation& seen,
                                    const Measures& allowed) {
    const PairEvidence& evidence = pairs_[i].evidence;
    if (evidence.within_tolerance)
      return *evidence.within_tolerance ? Reason::none : Reason::tolerance;
    if (!evidence.differs) return Reason::none;
    if (!evidence.holds_floats) return Reason::integer;
    if (judging_.rule == Rule::exact) return Reason::exact;
    const Reason reason = evidence.ref_is_zero || evidence.other_is_zero
                              ? Reason::zeros
                              : exceeded(seen.error, allowed);
    const bool doubtful = reason != Reason::none || seen.error.l2 > 1;
    return doubtful && is_near_zero(i, seen, allowed) ? Reason::near_zero : reason;
  }

  /// Returns whether the verdict is final.
  bool judge(std::size_t i) {
    Pair& pair = pairs_[i];
    const PairEvidence& evidence = pair.evidence;
    if (!pair.error || holds_under_every_rule(pair.reason)) return true;
    pair.verdict = evidence.identical ? Verdict::identical : Verdict::close;
    Observation seen = observe(pair);
    saw_narrow_ =
        saw_narrow_ || (std::max(evidence.ref.computed, evidence.other.computed) > Precision::f32 &&
                        evidence.differs);
    const Tensor& tensor = tensor_at(i);
    Earlier* earlier = tensor.batch ? &earlier_[tensor.id().in_any_batch()] : nullptr;
    if (earlier != nullptr && evidence.rms > 0) {
      seen.earlier = earlier->error;
      seen.earlier.bias = 0;
      seen.drift = earlier->rms < 0 ? 0 : std::abs(1 - earlier->rms / evidence.rms);
    }
    const Pair* noise = judging_.noise.empty() ? nullptr : judging_.noise[i];
    if (noise != nullptr && noise->error && std::isfinite(noise->error->l2)) {
      // What a healthy run did here replaces what NEW has done so far.
      Observation healthy = observe(*noise);
      if (!is_near_zero(i, healthy, healthy.error)) rule_.accept(healthy);
      seen.earlier = {2 * healthy.error.l2, 2 * healthy.error.l1, healthy.error.bias,
                      2 * healthy.error.peak};
    }
    pair.allowed = rule_.allowed(seen);
    pair.reason = why_diverged(i, seen, *pair.allowed);
    if (pair.reason > Reason::near_zero) {
      pair.verdict = Verdict::diverged;
      return false;
    }
    if (earlier != nullptr) earlier->rms = evidence.rms;
    if (pair.reason == Reason::near_zero || !evidence.holds_floats || !std::isfinite(seen.error.l2))
      return true;
    // What a tolerance lets through, the layers after it inherit.
    if (evidence.within_tolerance) seen.roundoff = std::max(seen.roundoff, seen.error.l2);
    if (noise == nullptr) rule_.accept(seen);
    if (earlier != nullptr) earlier->error = seen.error;
    return true;
  }

  std::span<Pair> pairs_;
  const JudgeOptions& judging_;

  RoundingRule rule_;
  bool is_first_ = true;
  bool saw_narrow_ = false;
  std::unordered_map<TensorId, Earlier, KeyHash> earlier_;
  Places batch_;
  std::optional<Neighbours> neighbours_;
};

}  // namespace

void judge_pairs(std::span<Pair> pairs, const JudgeOptions& judging) {
  struct Batch {
    Places places;
    std::size_t activations = 0, gradients = 0;
  };
  std::map<Label, std::map<Label, Batch>> ranks;
  for (std::size_t i = 0; i < judging.matches.size(); ++i) {
    const Tensor& tensor = judging.tensor_of(i);
    Batch& batch = ranks[tensor.rank][tensor.batch];
    if (i < pairs.size()) batch.places.push_back(i);

    batch.gradients += is_gradient(tensor.role) ? 1 : 0;
    batch.activations +=
        holds_floats(tensor) && stream_of(tensor.role) == Stream::activations ? 1 : 0;
  }

  for (auto& [rank, batches] : ranks) {
    RankJudge judge(pairs, judging);
    for (auto& [number, batch] : batches)
      judge.judge_batch(std::move(batch.places), batch.activations, batch.gradients);
  }
}

}  // namespace numcheck
