#include "src/diff/rule/near_zero.hpp"

#include <algorithm>

#include "src/diff/rule/constants.hpp"

namespace numcheck {

using namespace rule;

Neighbours::Neighbours(const PairedRuns& runs, std::span<const Pair> pairs,
                       std::span<const std::size_t> batch) {
  std::array<std::vector<double>, kStreams> sizes;
  for (const std::size_t i : batch) {
    const PairEvidence& evidence = pairs[i].evidence;
    const auto stream = static_cast<std::size_t>(stream_of(evidence.role));
    sizes.at(stream).push_back(evidence.rms);
    double& largest = largest_in_layer_[runs.tensor_of(i).layer].at(stream);
    largest = std::max(largest, evidence.rms);
  }
  for (std::size_t stream = 0; stream < kStreams; ++stream) {
    std::vector<double>& all = sizes.at(stream);
    const auto middle = all.begin() + std::ssize(all) / 2;
    std::ranges::nth_element(all, middle);
    median_.at(stream) = all.empty() ? 0 : *middle;
  }
}

bool Neighbours::is_near_zero(const Pair& pair, Name layer, const Observation& seen,
                              const Measures& allowed) const {
  const PairEvidence& evidence = pair.evidence;
  const auto stream = static_cast<std::size_t>(seen.stream);
  const double typical = median_.at(stream);
  const double sibling = largest_in_layer_.at(layer).at(stream);
  const double rounding = std::max(seen.roundoff, seen.storage);
  // A sum that happens to be small has the error of its terms.
  if (seen.stream == Stream::activations && seen.count < kTooFewToScatter &&
      evidence.rms < typical && evidence.rms_error <= allowed.l2 * typical / 2)
    return true;
  if (seen.count >= kTooFewToScatter && std::abs(pair.cosine) > kSameDirection &&
      seen.scatter < seen.error.l2 / 2)
    return false;

  const Number size =
      std::max<Number>(evidence.rms, seen.by_statistics ? pair.max_abs : evidence.rms_error);
  const bool is_noisy_bias = pair.shape.size() <= 1 && !(std::abs(pair.cosine) > kSameDirection);
  if (seen.stream == Stream::weights && evidence.rms > 0)
    return is_noisy_bias && seen.drift > 0 && size <= kNegligibleBias * sibling;
  if (seen.stream == Stream::parameter_gradients && is_noisy_bias &&
      size <= kCancelledRoundings * rounding * std::max(sibling, typical))
    return true;
  // The output of a table that started at zero is all the optimizer's noise.
  if (seen.stream == Stream::activations && seen.drift > kGrowsFromZero &&
      size <= std::min(kNegligibleTable, kRoundingsFromWeight * rounding) * typical)
    return true;
  return evidence.rms <= roundoff(Precision::f32) * typical && size <= rounding * typical;
}

}  // namespace numcheck
