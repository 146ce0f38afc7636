#include "src/diff/rounding.hpp"

#include <algorithm>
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

void RoundingRule::start_batch(const Setting& setting) {
  setting_ = setting;
  last_batch_level_ = level(Stream::activations).l2;
  levels_ = {};
  depth_ = 0;
}

Measures RoundingRule::allowed(const Observation& seen) const {
  const bool backward = seen.stream >= Stream::gradients;
  // After an optimizer step, the two runs no longer have quite the same weights.
  const double unit = setting_.is_first
                          ? seen.roundoff
                          : std::max(seen.roundoff, std::min(5e-5, 16 * seen.roundoff));
  double unseen = std::clamp(
      8.0 / static_cast<double>(std::max<std::size_t>(setting_.activations, 1)), 1.0, 6.0);
  if (!setting_.order_trusted || seen.by_figures) unseen = std::max(unseen, 2.0);
  if (seen.stream == Stream::weights) unseen = 1;

  Measures expected = larger(times({1, 1, 0, 3}, unit * unseen), times(seen.earlier, 0.5));
  for (std::size_t i = 0; i <= static_cast<std::size_t>(seen.stream); ++i)
    expected = larger(expected, levels_[i]);
  if (seen.stream == Stream::weights)
    expected = larger(expected, times({1, 1, 0, 3}, seen.drift / 4));
  if (backward) {
    // A ReLU whose input is within rounding of zero passes a whole gradient in one run and none in
    // the other. That happens to a share of the values, so it shows as that share's square root.
    const bool blind = setting_.activations < 8 || seen.by_figures;
    const double share = blind ? 4 * unit : level(Stream::activations).l1;
    const double flips = saw_gates_ || blind ? 0.4 * std::sqrt(share) : 0;
    expected = times(larger(expected, {flips, std::max(flips, expected.l2) / 2}), 1.5);
  }
  if (seen.count < kFewValues) expected = times(expected, 2);

  // Rounding scatters; it does not move all values one way.
  const double scatter = seen.by_figures ? expected.l1 : std::min(expected.l1, seen.scatter);
  Measures limit = {kJump.l2 * expected.l2, kJump.l1 * expected.l1,
                    kJump.bias * std::max(unit, scatter), kJump.peak * expected.peak};
  // Where a few outliers carry the tensor, their luck is its error.
  const double luck = std::clamp(seen.spikiness / 2.5, 1.0, 3.0);
  limit = {limit.l2 * std::min(luck, 1.5), limit.l1, limit.bias * std::min(luck, 2.0),
           limit.peak * luck};
  // Once single elements are far off, some neurons fire in one run only.
  limit.peak *= 1 + 3 * expected.peak;
  if (backward) limit.peak = INFINITY;
  if (backward || seen.count < kFewValues) limit.bias = kJump.l1 * expected.l1;
  if (seen.stream == Stream::activations && setting_.has_ceiling) {
    const double ceiling = unit * unseen * (16 + 2 * static_cast<double>(depth_));
    const double drifted = kJump.l2 * std::max(last_batch_level_, level(Stream::weights).l2);
    limit.l2 = std::min({limit.l2, std::max(ceiling, drifted), 0.9});
  }
  return limit;
}

void RoundingRule::accept(const Observation& seen) {
  depth_ += seen.stream == Stream::activations ? 1 : 0;
  saw_gates_ = saw_gates_ || (seen.has_many_zeros && seen.stream != Stream::weights);
  // A bias that started at zero differs wildly while it hardly matters.
  if (seen.count < kFewValues || (seen.stream == Stream::weights && seen.drift > 0.05)) return;
  Measures& known = levels_[static_cast<std::size_t>(seen.stream)];
  known = larger(known, seen.error);
}

Reason exceeded(const Measures& error, const Measures& allowed) {
  if (error.l2 > allowed.l2) return Reason::l2;
  if (error.l1 > allowed.l1) return Reason::l1;
  if (error.bias > allowed.bias) return Reason::bias;
  return error.peak > allowed.peak ? Reason::peak : Reason::none;
}

}  // namespace numcheck
