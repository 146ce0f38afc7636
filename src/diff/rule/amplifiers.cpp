#include "src/diff/rule/amplifiers.hpp"

#include "src/base/text.hpp"
#include "src/diff/measures.hpp"
#include "src/diff/rule/attention.hpp"
#include "src/diff/rule/constants.hpp"

namespace numcheck {

using namespace rule;

void Amplifiers::list(std::size_t step, std::string message) {
  sensitive_.push_back({batch_[step], std::move(message)});
}

bool Amplifiers::is_measured_as_unstable(std::size_t step) {
  const Measures* noise = options_.noise_of(batch_[step]);
  const Pair& pair = pairs_[batch_[step]];
  if (noise == nullptr) return false;
  const bool chose_otherwise =
      pair.reason == Reason::integer && pair.error->l2 <= kNoiseMargin.l2 * noise->l2;
  if (noise->l2 < kUnstable && !chose_otherwise) return false;
  list(step, "rounding alone changed it as much when the reference was measured");
  return true;
}

bool Amplifiers::holds_other_tokens(std::size_t step) {
  if (!routing_.holds_other_tokens(step)) return false;
  if (!std::exchange(has_listed_expert_, true))
    list(step,
         "some tokens were routed otherwise, so from here on only the experts' joint results are "
         "compared");
  return true;
}

bool Amplifiers::is_near_tie(std::size_t step) {
  const std::optional<std::size_t> rows = routing_.tied_rows(step);
  if (rows)
    list(step,
         fmt::format("the choice differs in {} whose scores nearly tie", counted(*rows, "row")));
  return rows.has_value();
}

/// What is left without the flipped tokens must pass, and be no more than `most`.
bool Amplifiers::is_routing_flip(std::size_t step, const Observation& seen, double most) {
  const std::size_t i = batch_[step];
  Observation rest;
  const std::optional<std::size_t> flips =
      routing_.passes_without_flips(step, [&](const Differences& sums) {
        Pair part = pairs_[i];
        take_evidence(sums, part);
        part.error = measures_of(sums);
        rest = classifier_.classify(part, i);
        rest.earlier = seen.earlier;
        rest.healthy = seen.healthy;
        return !part.evidence.differs ||
               (part.evidence.holds_floats && rest.error.l2 <= most &&
                exceeded(rest.error, options_.allowed(i, rest, history_)) == Reason::none);
      });
  if (!flips) return false;
  if (*flips > 0)
    list(step, fmt::format("{} went to other experts, where the router's scores nearly tie",
                           counted(*flips, "token")));
  if (!pairs_[i].evidence.holds_floats) return true;
  history_.accept(rest);
  history_.excuse(seen.error);
  return true;
}

bool Amplifiers::is_large_attention(std::size_t step, Observation seen) {
  const std::size_t i = batch_[step];
  const double size = attention_score_size(runs_, pairs_, i).value_or(0);
  if (seen.stream != Stream::activations || options_.noise_of(i) != nullptr || size <= kLargeScores)
    return false;
  seen.amplified = kAttentionShare * size * seen.roundoff;
  Measures limit = options_.allowed(i, seen, history_);
  // A query that attends to another key has another value altogether.
  limit.peak = INFINITY;
  if (exceeded(seen.error, limit) != Reason::none) return false;
  list(step, fmt::format("its queries and keys are so large that rounding moves the attention "
                         "scores by about {:.1g}",
                         size * seen.roundoff));
  pairs_[i].allowed = limit;
  history_.accept(seen);
  history_.excuse(seen.error);
  return true;
}

bool Amplifiers::is_outlier_of_norm(std::size_t step, const Observation& seen) {
  const std::size_t i = batch_[step];
  const Tensor& tensor = runs_.tensor_of(i);
  if (pairs_[i].reason != Reason::peak || options_.noise_of(i) != nullptr ||
      seen.stream != Stream::activations ||
      !contains(to_lower(tensor.name.str() + tensor.layer_class.str()), "norm") ||
      seen.error.peak > kNormPeakFactor * pairs_[i].allowed->peak)
    return false;
  list(step, "single elements are far off, as where a norm divides by a small spread");
  history_.accept(seen);
  return true;
}

bool Amplifiers::explain(std::size_t step, const Observation& seen) {
  const Reason reason = pairs_[batch_[step]].reason;
  if (options_.rule == Rule::exact || options_.rule == Rule::tolerance ||
      reason == Reason::tolerance)
    return false;
  // Nothing in a pinned run follows from an earlier layer's choices.
  if (options_.is_pinned(batch_[step])) return is_measured_as_unstable(step);
  try {
    if (holds_other_tokens(step) || (reason == Reason::integer && is_near_tie(step)) ||
        is_measured_as_unstable(step))
      return true;
    if (reason == Reason::shape || reason == Reason::zeros) return false;
    return is_routing_flip(step, seen) ||
           (reason != Reason::integer && is_large_attention(step, seen)) ||
           is_outlier_of_norm(step, seen);
  } catch (const Error&) {
    // What cannot be read again stays a finding.
    return false;
  }
}

bool Amplifiers::owes_error_to_flips(std::size_t step, const Observation& seen) {
  const double level = std::max(history_.level(Stream::activations).l2, seen.roundoff);
  if (seen.stream != Stream::activations || seen.error.l2 <= kRiseToCheck * level ||
      pairs_[batch_[step]].evidence.within_tolerance || options_.is_pinned(batch_[step]))
    return false;
  try {
    return holds_other_tokens(step) || is_routing_flip(step, seen, seen.error.l2 / kRiseToCheck);
  } catch (const Error&) {
    return false;
  }
}

void Amplifiers::list_if_jump(std::size_t step, const Observation& seen) {
  const Measures* noise = options_.noise_of(batch_[step]);
  if (noise == nullptr || seen.count < kFewValues || options_.is_pinned(batch_[step]) ||
      seen.error.l2 <= allowed_by_rounding(seen, history_).l2)
    return;
  list(step,
       fmt::format("rounding alone gave it an error of {:.1e} when the reference was measured",
                   noise->l2));
  history_.excuse(seen.error);
}

}  // namespace numcheck
