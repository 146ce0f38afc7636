#include "src/diff/rule/verdicts.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <span>

#include "src/diff/rule/rounding.hpp"
#include "src/scan/judge.hpp"

namespace numcheck {
namespace {

using Places = std::vector<std::size_t>;

/// One rank's batches, judged one after another.
class RankJudge {
 public:
  RankJudge(std::span<const PairEvidence> pairs, const JudgeOptions& judging,
            std::vector<Pair>& results)
      : pairs_(pairs), judging_(judging), results_(results) {}

  void judge_batch(Places places, std::size_t activations, std::size_t gradients) {
    put_inputs_first(places);
    measure_neighbours(places);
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
    Number rms = -1;  ///< Negative until it has been seen.
  };

  [[nodiscard]] const Tensor& tensor_at(std::size_t i) const {
    return judging_.tensor_of(pairs_[i].match);
  }

  void put_inputs_first(Places& places) const {
    for (auto begin = places.begin(); begin != places.end();) {
      const auto end = std::find_if(begin, places.end(), [&](std::size_t i) {
        return tensor_at(i).layer != tensor_at(*begin).layer ||
               tensor_at(i).call != tensor_at(*begin).call;
      });
      std::stable_sort(begin, end, [&](std::size_t a, std::size_t b) {
        return pairs_[a].role < pairs_[b].role;
      });
      begin = end;
    }
  }

  void measure_neighbours(const Places& places) {
    std::array<std::vector<Number>, 4> sizes;
    largest_in_layer_.clear();
    for (const std::size_t i : places) {
      const Stream stream = stream_of(pairs_[i].role);
      sizes.at(static_cast<std::size_t>(stream)).push_back(pairs_[i].rms());
      Number& largest = largest_in_layer_[{tensor_at(i).layer, stream}];
      largest = std::max(largest, pairs_[i].rms());
    }
    for (std::size_t stream = 0; stream < sizes.size(); ++stream) {
      std::vector<Number>& all = sizes.at(stream);
      const auto middle = all.begin() + std::ssize(all) / 2;
      std::ranges::nth_element(all, middle);
      typical_.at(stream) = all.empty() ? 0 : *middle;
    }
  }

  /// A value that should be zero, such as the gradient of a key's bias, is all rounding error. It
  /// is judged against the size of what cancelled to make it.
  [[nodiscard]] bool is_near_zero(std::size_t i, const Observation& seen,
                                  const Measures& allowed) const {
    const PairEvidence& evidence = pairs_[i];
    const Number error = std::sqrt(evidence.differences.dd / evidence.differences.compared);
    const Number both =
        std::max(evidence.rms(), seen.by_statistics ? evidence.pair.max_abs : error);
    const Number typical = typical_.at(static_cast<std::size_t>(seen.stream));
    const Number sibling = largest_in_layer_.at({tensor_at(i).layer, seen.stream});
    // A wrong factor or sign leaves the direction alone, and noise does not.
    const bool is_noisy_bias =
        evidence.pair.shape.size() <= 1 && !(std::abs(evidence.pair.cosine) > 0.98);
    if (seen.stream == Stream::weights && evidence.rms() > 0)
      return is_noisy_bias && seen.drift > 0 && both <= sibling / 100;
    if (seen.stream == Stream::parameter_gradients && is_noisy_bias &&
        both <= 8 * seen.roundoff * std::max(sibling, typical))
      return true;
    // The output of a table that started at zero is all the optimizer's noise.
    if (seen.stream == Stream::activations && seen.drift > 0.05 &&
        both <= std::min(1e-3, 4 * seen.roundoff) * typical)
      return true;
    // A sum that happens to be small has the error of its terms.
    if (seen.stream == Stream::activations && seen.count < 8 && evidence.rms() < typical &&
        error <= allowed.l2 * typical / 2)
      return true;
    return evidence.rms() <= roundoff(Precision::f32) * typical && both <= seen.roundoff * typical;
  }

  [[nodiscard]] Observation observe(const PairEvidence& evidence) const {
    const Differences& found = evidence.differences;
    const Stream stream = stream_of(evidence.role);
    Precision precision = std::max({judging_.compute, evidence.ref.stored, evidence.other.stored});
    // Until a narrow type shows, values that use all of f32 were computed in it.
    const bool still_wide = judging_.inferred && judging_.lead.order_trusted && !saw_narrow_ &&
                            stream == Stream::activations &&
                            evidence.ref.computed == Precision::f32 &&
                            evidence.other.computed == Precision::f32;
    if (still_wide) precision = Precision::f32;
    if (stream == Stream::weights) precision = std::max(precision, judging_.weights);
    if (evidence.pair.by_statistics) precision = std::max(precision, Precision::f32);
    const Number along = found.aa > 0 ? found.ad / found.aa : 0;
    const double l2 = evidence.pair.error->l2;
    const Shape& shape = evidence.pair.shape;
    const bool both_round = precision > Precision::f32 &&
                            std::min(evidence.ref.computed, evidence.other.computed) >= precision;
    return {.stream = stream,
            .error = *evidence.pair.error,
            .scatter = std::sqrt(std::max(0.0, l2 * l2 - static_cast<double>(along * along))),
            .spikiness =
                found.abs_a > 0
                    ? static_cast<double>(std::sqrt(found.aa * (found.compared - found.ref_zeros)) /
                                          found.abs_a)
                    : 1,
            .roundoff = roundoff(precision) * (both_round ? std::sqrt(2.0) : 1),
            .count = found.compared,
            .has_many_zeros = 10 * found.ref_zeros > found.compared,
            .by_statistics = evidence.pair.by_statistics,
            .is_distribution =
                shape.size() > 1 && std::abs(found.abs_a * shape.back() / found.count - 1) < 0.01,
            .rms = static_cast<double>(evidence.rms())};
  }

  [[nodiscard]] Reason why_diverged(std::size_t i, const Observation& seen,
                                    const Measures& allowed) const {
    const PairEvidence& evidence = pairs_[i];
    const Differences& found = evidence.differences;
    if (evidence.within_tolerance)
      return *evidence.within_tolerance ? Reason::none : Reason::tolerance;
    if (found.max_abs == 0) return Reason::none;
    if (!evidence.holds_floats) return Reason::integer;
    if (judging_.rule == Rule::exact) return Reason::exact;
    const Reason reason =
        found.aa == 0 || found.bb == 0 ? Reason::zeros : exceeded(seen.error, allowed);
    const bool doubtful = reason != Reason::none || seen.error.l2 > 1;
    return doubtful && is_near_zero(i, seen, allowed) ? Reason::near_zero : reason;
  }

  /// Returns whether the verdict is final.
  bool judge(std::size_t i) {
    const PairEvidence& evidence = pairs_[i];
    Pair& pair = results_[i] = evidence.pair;
    if (!pair.error || pair.verdict == Verdict::diverged) return true;
    Observation seen = observe(evidence);
    saw_narrow_ =
        saw_narrow_ || (std::max(evidence.ref.computed, evidence.other.computed) > Precision::f32 &&
                        evidence.differences.max_abs > 0);
    const Tensor& tensor = tensor_at(i);
    Earlier* earlier = tensor.batch ? &earlier_[{tensor.name, tensor.call}] : nullptr;
    if (earlier != nullptr && evidence.rms() > 0) {
      seen.earlier = earlier->error;
      seen.earlier.bias = 0;
      seen.drift =
          earlier->rms < 0 ? 0 : static_cast<double>(std::abs(1 - earlier->rms / evidence.rms()));
    }
    const PairEvidence* noise = judging_.noise.empty() ? nullptr : judging_.noise[i];
    if (noise != nullptr && noise->pair.error && std::isfinite(noise->pair.error->l2)) {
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
    if (earlier != nullptr) earlier->rms = evidence.rms();
    if (pair.reason == Reason::near_zero || !evidence.holds_floats || !std::isfinite(seen.error.l2))
      return true;
    // What a tolerance lets through, the layers after it inherit.
    if (evidence.within_tolerance) seen.roundoff = std::max(seen.roundoff, seen.error.l2);
    if (noise == nullptr) rule_.accept(seen);
    if (earlier != nullptr) earlier->error = seen.error;
    return true;
  }

  std::span<const PairEvidence> pairs_;
  const JudgeOptions& judging_;
  std::vector<Pair>& results_;
  RoundingRule rule_;
  bool is_first_ = true;
  bool saw_narrow_ = false;
  std::map<std::pair<std::string_view, std::uint32_t>, Earlier> earlier_;
  std::map<std::pair<std::string_view, Stream>, Number> largest_in_layer_;
  std::array<Number, 4> typical_{};
};

}  // namespace

std::vector<Pair> judge_pairs(std::span<const PairEvidence> pairs, const JudgeOptions& judging) {
  struct Batch {
    Places places;
    std::size_t activations = 0, gradients = 0;
  };
  std::map<Label, std::map<Label, Batch>> ranks;
  for (std::size_t i = 0; i < judging.matches.size(); ++i) {
    const Tensor& tensor = judging.tensor_of(judging.matches[i]);
    Batch& batch = ranks[tensor.rank][tensor.batch];
    if (i < pairs.size()) batch.places.push_back(i);

    batch.gradients += is_gradient(tensor.role) ? 1 : 0;
    batch.activations +=
        holds_floats(tensor) && stream_of(tensor.role) == Stream::activations ? 1 : 0;
  }
  std::vector<Pair> results(pairs.size());
  for (auto& [rank, batches] : ranks) {
    RankJudge judge(pairs, judging, results);
    for (auto& [number, batch] : batches)
      judge.judge_batch(std::move(batch.places), batch.activations, batch.gradients);
  }
  return results;
}

}  // namespace numcheck
