#include "src/diff/rule/rounding.hpp"

#include <algorithm>
#include <cmath>

#include "src/diff/rule/constants.hpp"

namespace numcheck {
namespace {

using namespace rule;

/// An error that is spread evenly over the values.
Measures scattered(double size) { return {size, size, 0, kPeakOverRms * size}; }

double one_rounding(const Observation& seen, const History& history) {
  if (history.batch.is_first) return seen.roundoff;
  return std::max(seen.roundoff, std::min(kMostAfterStep, kRoundingsAfterStep * seen.roundoff));
}

double few_values_factor(const Observation& seen) {
  return seen.count < kFewValues ? kFewValuesFactor : 1;
}

/// How many roundings may have added up since the last tensor that was seen.
double unseen_roundings(const Observation& seen, const History& history) {
  const BatchContext& batch = history.batch;
  double roundings = few_values_factor(seen);
  if (seen.stream == Stream::weights) return roundings;
  if (!batch.order_trusted || seen.by_statistics)
    roundings = std::max(roundings, kWeakEvidenceFactor);
  if (batch.has_second_run) return roundings;
  const double missing = kFewActivations / std::max(static_cast<double>(batch.activations), 1.0);
  return std::max(roundings, std::min(missing, kMostUnseen));
}

// The allowances. Each is the error that one cause leads us to expect.

Measures arithmetic(const Observation& seen, const History& history) {
  return scattered(one_rounding(seen, history) * unseen_roundings(seen, history));
}

/// A tensor is rounded to its type once, however many layers came before.
Measures storage(const Observation& seen, const History& /*history*/) {
  return scattered(seen.storage * few_values_factor(seen));
}

Measures quantization(const Observation& seen, const History& /*history*/) {
  return scattered(seen.grid);
}

Measures inherited(const Observation& seen, const History& history) {
  Measures level;
  for (std::size_t i = 0; i <= static_cast<std::size_t>(seen.stream); ++i)
    level = larger(level, history.levels.at(i));
  if (seen.given) {
    const Measures most = times(larger(*seen.given, arithmetic(seen, history)), kLayerGrowth);
    level = {std::min(level.l2, most.l2), std::min(level.l1, most.l1), 0, level.peak};
  }
  return times(level, few_values_factor(seen));
}

Measures earlier_batch(const Observation& seen, const History& /*history*/) {
  return times(seen.earlier, kShareOfEarlier);
}

Measures second_run(const Observation& seen, const History& /*history*/) { return seen.healthy; }

Measures optimizer(const Observation& seen, const History& history) {
  if (seen.stream != Stream::weights) return {};
  return scattered(kStepsAstray * seen.drift * std::sqrt(one_rounding(seen, history)));
}

Measures amplification(const Observation& seen, const History& history) {
  const double softmax = std::min(kSoftmaxShare * history.last_absolute_error,
                                  kMostSoftmaxRoundings * one_rounding(seen, history));
  return scattered(std::max(seen.amplified, seen.is_distribution ? softmax : 0));
}

constexpr std::array kAllowances = {arithmetic,    storage,    quantization, inherited,
                                    earlier_batch, second_run, optimizer,    amplification};

/// Apart from those above, since it changes single values wholly and never by a common factor.
std::optional<Measures> gate_flips(const Observation& seen, const History& history) {
  const BatchContext& batch = history.batch;
  const bool blind =
      seen.by_statistics || (batch.activations < kFewActivations &&
                             batch.gradients >= kFewActivations && !batch.has_second_run);
  if (!seen.is_backward() || !(history.saw_gates || blind)) return std::nullopt;
  const double share = blind ? kUnseenGateRoundings * one_rounding(seen, history)
                             : history.level(Stream::activations).l1;
  const double size = kGateFlips * std::sqrt(share);
  return Measures{size, size / 2, 0, INFINITY};
}

/// Rounding scatters; it does not move all values one way. A gradient does share the error of the
/// loss that it comes from, which is `shared`.
double allowed_bias(const Observation& seen, const History& history, const Measures& expected,
                    double shared) {
  if (seen.count < kTooFewToScatter) return kJump.l1 * expected.l1;
  const double scatter = seen.by_statistics ? expected.l1 : std::min(expected.l1, seen.scatter);
  const double own =
      kJump.bias * std::max({one_rounding(seen, history), scatter, seen.healthy.bias});
  return std::max(own, seen.is_backward() ? kJump.l1 * shared : 0);
}

/// Stops an error that grows by steps which are each too small to be a jump.
double ceiling(const Observation& seen, const History& history, double expected, double widening) {
  double unit = history.coarsest;
  for (const auto allowance : {arithmetic, storage, quantization, amplification})
    unit = std::max(unit, allowance(seen, history).l2);
  const double roundings =
      kCeilingRoundings + kCeilingPerLayer * static_cast<double>(history.depth);
  return std::min(std::max(unit * roundings * widening, kJump.l2 * history.excused),
                  std::max(kHighestLimit, kJumpAtHighest * expected));
}

}  // namespace

Measures allowed_by_rounding(const Observation& seen, const History& history) {
  Measures expected;
  for (const auto allowance : kAllowances) expected = larger(expected, allowance(seen, history));
  const double factor = seen.is_backward() ? kBackwardFactor : 1;
  const double shared = factor * expected.l1;
  if (const std::optional<Measures> flips = gate_flips(seen, history)) {
    expected = larger(expected, *flips);
    expected.l1 = std::max(expected.l1, expected.l2 / 2);
  }
  expected = times(expected, factor);

  const auto widening = [&](double most) { return std::clamp(seen.spikiness / kSpiky, 1.0, most); };
  // Once single elements are far off, some neurons fire in one run only.
  const double peak = expected.peak * (1 + kPeakOverRms * expected.peak);
  Measures limit = {kJump.l2 * expected.l2 * widening(kSpikyWidening.l2), kJump.l1 * expected.l1,
                    allowed_bias(seen, history, expected, shared) *
                        (seen.is_backward() ? 1 : widening(kSpikyWidening.bias)),
                    kJump.peak * peak * widening(kSpikyWidening.peak)};
  if (seen.stream != Stream::activations || history.batch.has_second_run) return limit;
  limit.l2 = std::min(limit.l2, ceiling(seen, history, expected.l2, widening(kSpikyWidening.l2)));
  if (seen.count >= kFewValues)
    limit.bias = std::min(limit.bias, std::max(kHighestBias, kJumpAtHighest * expected.bias));
  return limit;
}

void History::start_batch(const BatchContext& context) {
  batch = context;
  excused = level(Stream::activations).l2;
  levels = {};
  depth = 0;
}

void History::accept(const Observation& seen) {
  saw_gates = saw_gates || seen.is_gated;
  if (seen.stream == Stream::activations) {
    ++depth;
    last_absolute_error = seen.error.l2 * seen.rms;
  }
  if (seen.count < kFewValues) return;
  const double rounding = std::max(seen.roundoff, seen.storage);
  coarsest = std::max(coarsest, std::min(rounding, kRoundingsFromWeight * seen.error.l2));
  const double most = seen.stream == Stream::weights
                          ? std::max(kRoundingsFromWeight * rounding, kLeastFromWeight)
                          : INFINITY;
  Measures& known = levels.at(static_cast<std::size_t>(seen.stream));
  known = larger(known, times(seen.error, seen.error.l2 > most ? most / seen.error.l2 : 1));
}

void History::excuse(const Measures& error) {
  excused = std::max(excused, error.l2);
  Measures& forward = levels.at(static_cast<std::size_t>(Stream::activations));
  forward = larger(forward, times(error, kSpreadOfFlips));
  // Rows that were left out going forward are summed into the gradients.
  Measures& backward = levels.at(static_cast<std::size_t>(Stream::gradients));
  backward = larger(backward, error);
}

}  // namespace numcheck
