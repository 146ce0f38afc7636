#include "src/diff/measures.hpp"

#include <algorithm>

#include "src/classify/kinds.hpp"

namespace numcheck {
namespace {

double ratio(Number part, Number whole) {
  return part == 0 ? 0 : static_cast<double>(part / whole);
}

}  // namespace

Differences without_left_out(Differences sums, const CompareJob& job) {
  for (std::uint64_t* count : {&sums.count, &sums.compared, &sums.ref_zeros})
    *count -= std::min(*count, job.left_out * components_in(job.ref.dtype));
  return sums;
}

Measures measures_of(const Differences& sums) {
  const Number typical =
      std::sqrt(sums.aa / std::max<std::uint64_t>(1, sums.compared - sums.ref_zeros));
  return {std::sqrt(ratio(sums.dd, sums.aa)), ratio(sums.abs_d, sums.abs_a),
          ratio(std::abs(sums.growth), sums.abs_a), ratio(sums.excess, typical)};
}

double cosine_of(const Differences& sums) {
  if (!(sums.aa > 0 && sums.bb > 0)) return NAN;
  if (sums.dd == 0) return 1;
  const Number norms = std::sqrt(sums.aa * sums.bb);
  // From the differences, which are precise where the cosine is close to 1.
  const Number gap = std::sqrt(sums.aa) - std::sqrt(sums.bb);
  const Number near = 1 - (sums.dd - gap * gap) / (2 * norms);
  return static_cast<double>(
      std::clamp<Number>(near < 0.9 ? (sums.aa + sums.ad) / norms : near, -1, 1));
}

void take_evidence(const Differences& sums, Pair& pair) {
  const auto root_mean = [&](Number sum) {
    return sums.compared == 0 ? 0 : static_cast<double>(std::sqrt(sum / sums.compared));
  };
  PairEvidence& evidence = pair.evidence;
  evidence.count = sums.count;
  evidence.compared = sums.compared;
  evidence.mismatches =
      sums.non_finite_mismatches > 0 ? sums.non_finite_mismatches : sums.mask_mismatches;
  evidence.rms = root_mean(sums.aa);
  evidence.rms_error = root_mean(sums.dd);
  evidence.gain = sums.aa > 0 ? ratio(sums.ad, sums.aa) : 0;
  if (sums.abs_a > 0)
    evidence.spikiness = ratio(std::sqrt(sums.aa * (sums.compared - sums.ref_zeros)), sums.abs_a);
  evidence.differs = sums.max_abs > 0;
  evidence.ref_is_zero = sums.aa == 0;
  evidence.other_is_zero = sums.bb == 0;
  evidence.has_many_zeros = 10 * sums.ref_zeros > sums.compared;
  evidence.is_distribution = is_distribution(pair.shape, sums.abs_a / sums.count);
  // An error that is spread has a mean close to its root mean square.
  evidence.is_concentrated = !(sums.abs_d * sums.abs_d > 0.55 * sums.dd * sums.compared);
  evidence.shares_nans = sums.shared_nans > 0;
}

}  // namespace numcheck
