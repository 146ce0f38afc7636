#include "src/diff/rule/classifier.hpp"

#include "numcheck/frames.hpp"
#include "src/diff/rule/constants.hpp"
#include "src/diff/rule/routing.hpp"

namespace numcheck {

Precision Classifier::computed_in(const Pair& pair) const {
  const PairEvidence& evidence = pair.evidence;
  // Until a narrow type shows, values that use all of f32 were computed in it.
  if (options_.inferred && runs_.lead().order_trusted && !saw_narrow_ &&
      stream_of(evidence.role) == Stream::activations && evidence.ref.computed == Precision::f32 &&
      evidence.other.computed == Precision::f32)
    return Precision::f32;
  const Precision stored = std::max(evidence.ref.stored, evidence.other.stored);
  return std::max({options_.usual.of(evidence.role), std::min(stored, Precision::bf16),
                   pair.by_statistics ? Precision::f32 : Precision::f64});
}

Observation Classifier::classify(const Pair& pair, std::size_t place) const {
  const PairEvidence& evidence = pair.evidence;
  const Stream stream = stream_of(evidence.role);
  const Precision precision = computed_in(pair);
  const bool both_round = precision > Precision::f32 &&
                          std::min(evidence.ref.computed, evidence.other.computed) >= precision;
  const std::optional<Quantization>& quantization = options_.quantization;
  // A mask and causal probabilities have many zeros too, but in the same places every time.
  const bool is_gated = evidence.has_many_zeros && evidence.differs && evidence.holds_floats &&
                        !evidence.is_distribution && stream != Stream::weights;
  return {.stream = stream,
          .error = *pair.error,
          .scatter = scatter_of(pair),
          .spikiness = evidence.spikiness,
          .rms = evidence.rms,
          .count = evidence.compared,
          .roundoff = rule::roundoff(precision) * (both_round ? std::sqrt(2.0) : 1),
          .storage = rule::roundoff(std::max(evidence.ref.stored, evidence.other.stored)),
          .grid = quantization ? quantization->error_in(pair, runs_.tensor_of(place).name) : 0,
          .is_gated = is_gated,
          .by_statistics = pair.by_statistics,
          .is_distribution = evidence.is_distribution};
}

void Classifier::pass(const Pair& pair) {
  const PairEvidence& evidence = pair.evidence;
  saw_narrow_ =
      saw_narrow_ || (evidence.differs &&
                      std::max(evidence.ref.computed, evidence.other.computed) > Precision::f32);
}

std::optional<Measures> Classifier::error_given(std::span<const Pair> pairs,
                                                std::span<const std::size_t> so_far) const {
  const Tensor& tensor = runs_.tensor_of(so_far.back());
  if (tensor.role != Role::output || pairs[so_far.back()].by_statistics) return std::nullopt;
  Measures largest;
  bool has_input = false, has_weight = false;
  std::size_t step = so_far.size() - 1;
  for (; step > 0 && runs_.tensor_of(so_far[step - 1]).frame() == tensor.frame(); --step) {
    const Pair& pair = pairs[so_far[step - 1]];
    if (!pair.error || pair.reason != Reason::none || pair.evidence.role == Role::output)
      return std::nullopt;
    largest = larger(largest, *pair.error);
    (pair.evidence.role == Role::weight ? has_weight : has_input) = true;
  }
  const bool has_parts =
      step > 0 && is_inside(runs_.tensor_of(so_far[step - 1]).layer, tensor.layer);
  return has_input && has_weight && !has_parts && !is_in_expert(tensor) ? std::optional(largest)
                                                                        : std::nullopt;
}

}  // namespace numcheck
