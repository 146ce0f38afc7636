#include "src/diff/rule/rounding.hpp"

#include <algorithm>
#include <array>
#include <cmath>

namespace numcheck {
namespace {

/// How many times the expected error is still rounding.
constexpr Measures kJump = {.l2 = 5.5, .l1 = 5, .bias = 3, .peak = 10};
/// Below this count, an error is too much a matter of luck to tell the level.
constexpr std::uint64_t kFewValues = 64;

Measures larger(const Measures& a, const Measures& b) {
  return {std::max(a.l2, b.l2), std::max(a.l1, b.l1), 0, std::max(a.peak, b.peak)};
}

Measures uniform(double size) { return {size, size, 0, 3 * size}; }

Measures times(const Measures& measures, double factor) {
  return {measures.l2 * factor, measures.l1 * factor, 0, measures.peak * factor};
}

}  // namespace

Stream stream_of(Role role) {
  if (role == Role::weight) return Stream::weights;
  if (role == Role::grad) return Stream::parameter_gradients;
  return is_gradient(role) ? Stream::gradients : Stream::activations;
}

double roundoff(Precision precision) {
  // f32 and f64 also accumulate in themselves, over thousands of terms; narrower types do not.
  constexpr std::array kRoundoffs = {0x1p-44, 0x1p-18, 0x1p-11, 0x1p-11, 0x1p-8, 0x1p-5, 0x1p-4};
  return kRoundoffs.at(static_cast<std::size_t>(precision));
}

void RoundingRule::start_batch(const BatchContext& context) {
  context_ = context;
  last_batch_level_ = level(Stream::activations).l2;
  levels_ = {};
  depth_ = 0;
}

Measures RoundingRule::allowed(const Observation& seen) const {
  const bool backward = seen.stream >= Stream::gradients;
  // After an optimizer step, the two runs no longer have quite the same weights.
  const double unit = context_.is_first
                          ? seen.roundoff
                          : std::max(seen.roundoff, std::min(5e-5, 16 * seen.roundoff));
  double unseen = std::clamp(
      8.0 / static_cast<double>(std::max<std::size_t>(context_.activations, 1)), 1.0, 6.0);
  if (!context_.order_trusted || seen.by_statistics) unseen = std::max(unseen, 2.0);
  if (seen.stream == Stream::weights) unseen = 1;

  if (seen.count < kFewValues) unseen = std::max(unseen, 2.0);

  Measures expected = larger(uniform(unit * unseen), times(seen.earlier, 0.5));
  for (std::size_t i = 0; i <= static_cast<std::size_t>(seen.stream); ++i) {
    expected = larger(expected, times(levels_[i], seen.count < kFewValues ? 2 : 1));
  }
  // Adam takes a whole step whatever a gradient's size, so a few small ones go the other way.
  if (seen.stream == Stream::weights)
    expected = larger(expected, uniform(2 * seen.drift * std::sqrt(unit)));
  // A softmax turns its scores' absolute error into a relative one.
  const double amplified = seen.is_distribution ? std::min(last_absolute_error_ / 2, 32 * unit) : 0;
  expected = larger(expected, uniform(amplified));
  // A ReLU whose input is within rounding of zero passes a whole gradient in one run and none in
  // the other. That happens to a share of the values, so it shows as that share's square root.
  const bool blind = (context_.activations < 8 && context_.gradients >= 8) || seen.by_statistics;
  const bool gated = backward && (saw_gates_ || blind);
  if (gated) {
    const double flips = 0.4 * std::sqrt(blind ? 8 * unit : level(Stream::activations).l1);
    expected = larger(expected, {flips, std::max(flips, expected.l2) / 2});
  }
  if (backward) expected = times(expected, 1.5);

  // Where a few outliers carry the tensor, their luck is its error.
  const double outlier_factor = std::clamp(seen.spikiness / 2.5, 1.0, 3.0);
  // Rounding scatters; it does not move all values one way.
  const double scatter = seen.by_statistics ? expected.l1 : std::min(expected.l1, seen.scatter);
  Measures limit = {
      kJump.l2 * expected.l2 * std::min(outlier_factor, 1.5), kJump.l1 * expected.l1,
      kJump.bias * std::max({unit, scatter, seen.earlier.bias}) * std::min(outlier_factor, 2.0),
      // Once single elements are far off, some neurons fire in one run only.
      kJump.peak * expected.peak * outlier_factor * (1 + 3 * expected.peak)};
  if (gated) limit.peak = INFINITY;
  if (backward || seen.count < 8) limit.bias = kJump.l1 * expected.l1;
  if (seen.stream == Stream::activations && context_.has_ceiling) {
    const double ceiling =
        std::max({unit * unseen, coarsest_, amplified}) * (16 + 2 * static_cast<double>(depth_));
    limit.l2 = std::min(
        {limit.l2, std::max(ceiling * std::min(outlier_factor, 1.5), kJump.l2 * last_batch_level_),
         0.9});
  }
  return limit;
}

void RoundingRule::accept(const Observation& seen) {
  saw_gates_ = saw_gates_ || (seen.has_many_zeros && seen.stream != Stream::weights);
  if (seen.stream == Stream::activations) {
    ++depth_;
    last_absolute_error_ = seen.error.l2 * seen.rms;
  }
  if (seen.count < kFewValues) return;
  if (seen.error.l2 > 0)
    coarsest_ = std::max(coarsest_, std::min(seen.roundoff, 4 * seen.error.l2));
  // A bias that started at zero differs wildly while it hardly matters.
  const double most = seen.stream == Stream::weights ? std::max(4 * seen.roundoff, 2e-4) : INFINITY;
  Measures& known = levels_[static_cast<std::size_t>(seen.stream)];
  known = larger(known, times(seen.error, seen.error.l2 > most ? most / seen.error.l2 : 1));
}

Reason exceeded(const Measures& error, const Measures& allowed) {
  if (error.l2 > allowed.l2) return Reason::l2;
  if (error.l1 > allowed.l1) return Reason::l1;
  if (error.bias > allowed.bias) return Reason::bias;
  return error.peak > allowed.peak ? Reason::peak : Reason::none;
}

}  // namespace numcheck
