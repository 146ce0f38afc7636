#include "src/diff/rule/confidence.hpp"

#include <algorithm>

#include "src/base/text.hpp"
#include "src/diff/rule/attention.hpp"
#include "src/diff/rule/constants.hpp"
#include "src/diff/rule/observation.hpp"
#include "src/diff/rule/routing.hpp"

namespace numcheck {
namespace {

using namespace rule;

/// What comes before a pair in its pass, as far as it bears on the confidence.
struct Before {
  std::size_t activations = 0;
  bool any_differ = false;
  /// Whether any was computed in less than f32.
  bool any_is_narrow = false;
};

Before look_back(const PairedRuns& runs, std::span<const Pair> pairs, std::size_t place) {
  constexpr std::size_t kFarEnough = 64;
  Before before;
  for (std::size_t i = place - std::min(place, kFarEnough); i < place; ++i) {
    const PairEvidence& evidence = pairs[i].evidence;
    if (runs.tensor_of(i).pass() != runs.tensor_of(place).pass() || !evidence.holds_floats)
      continue;
    before.activations += stream_of(evidence.role) == Stream::activations ? 1 : 0;
    before.any_differ = before.any_differ || evidence.differs;
    before.any_is_narrow =
        before.any_is_narrow ||
        std::max(evidence.ref.computed, evidence.other.computed) > Precision::f32;
  }
  return before;
}

bool has_diagnosis(const ErrorEntry& entry, Diagnosis::Kind kind) {
  return std::ranges::count(entry.divergence.diagnosis, kind, &Diagnosis::kind) > 0;
}

/// Quantized weights that were not dumped, and tf32, leave no trace but scatter from the start.
bool may_be_hidden_precision(const ErrorEntry& entry, const Pair& pair, const Before& before) {
  return before.activations < kFirstActivations && entry.divergence.weights_agree != true &&
         pair.error->l2 < kHiddenPrecision &&
         std::abs(pair.evidence.gain) <= kMostGain * pair.error->l2;
}

/// Whether the model may amplify rounding on the way to a tensor, by more than the dump shows.
bool may_be_amplified(const ErrorEntry& entry, const PairedRuns& runs, std::span<const Pair> pairs,
                      const Before& before) {
  const Tensor& tensor = runs.tensor_of(entry.divergence.pair);
  const std::string_view layer = tensor.layer.empty() ? tensor.name : tensor.layer;
  const bool is_whole_block =
      layer.empty() || is_digit(layer.back()) || before.activations < kFewActivations;
  if (follows_softmax(tensor))
    return attention_score_size(runs, pairs, entry.divergence.pair).value_or(INFINITY) >
           kLargeScores;
  return may_route(tensor) || (is_whole_block && entry.divergence.weights_agree != true);
}

/// The norms must agree on it, since healthy models have single elements that are far off.
bool is_beyond_rounding(const Measures& error, const Measures& explained, double margin) {
  const auto far = [&](double Measures::*measure) {
    return error.*measure > margin * explained.*measure;
  };
  return (far(&Measures::l2) && far(&Measures::l1)) || far(&Measures::bias);
}

}  // namespace

Confidence confidence_in(const ErrorEntry& entry, const PairedRuns& runs,
                         std::span<const Pair> pairs, Rule rule) {
  const std::size_t place = entry.divergence.pair;
  const Pair& pair = pairs[place];
  const Before before = look_back(runs, pairs, place);
  const auto is_certain = [&] {
    if (rule != Rule::automatic) return true;
    // Integers may be choices between scores that differ by rounding.
    if (pair.reason == Reason::integer) return !before.any_differ;
    // An expert that was given other tokens has other values, or another number of them.
    if (is_in_expert(runs.tensor_of(place)) && before.any_is_narrow &&
        pair.reason != Reason::non_finite)
      return has_diagnosis(entry, Diagnosis::Kind::scale);
    if (pair.reason < Reason::l2) return true;
    // Where rounding has left nothing of a tensor, nothing can be told of it.
    if (entry.explained->l2 >= kHighestLimit && has_diagnosis(entry, Diagnosis::Kind::unrelated))
      return false;
    if (std::ranges::any_of(entry.divergence.diagnosis, &Diagnosis::rules_out_rounding))
      return true;
    // Nothing amplifies the error of a weight that has not been trained since it was loaded.
    if (pair.evidence.role == Role::weight &&
        runs.tensor_of(place).batch == runs.tensor_of(0).batch)
      return true;
    return !may_be_hidden_precision(entry, pair, before) &&
           is_beyond_rounding(*pair.error, *entry.explained,
                              may_be_amplified(entry, runs, pairs, before)
                                  ? kCertainMarginIfAmplified
                                  : kCertainMargin);
  };
  return is_certain() ? Confidence::certain : Confidence::possible;
}

}  // namespace numcheck
