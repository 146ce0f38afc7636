#include "src/diff/by_statistics.hpp"

#include <algorithm>

#include "src/classify/masks.hpp"
#include "src/diff/measures.hpp"

namespace numcheck {
namespace {

bool differ(Count a, Count b) { return a && b && *a != *b; }

Statistics scaled(Statistics statistics, double scale) {
  for (Number* value : {&statistics.min, &statistics.max, &statistics.mean}) *value *= scale;
  for (Number* size : {&statistics.abs_min, &statistics.abs_max, &statistics.std, &statistics.l2})
    *size *= std::abs(scale);
  if (scale < 0) {
    std::swap(statistics.min, statistics.max);
    std::swap(statistics.pos_inf, statistics.neg_inf);
  }
  return statistics;
}

/// Some sources say only that there were NaN or Inf, not how many.
bool disagree_about_non_finite(const Statistics& a, const Statistics& b) {
  if (a.nan && b.nan && a.pos_inf && b.pos_inf && a.neg_inf && b.neg_inf) {
    return a.nan != b.nan || a.pos_inf != b.pos_inf || a.neg_inf != b.neg_inf;
  }
  return (a.non_finite() > 0) != (b.non_finite() > 0);
}

}  // namespace

bool compare_statistics(const Tensor& ref, const Tensor& other, const CompareOptions& options,
                        Pair& pair) {
  const Statistics unscaled = *other.statistics;
  Statistics a = *ref.statistics;
  Statistics b = scaled(unscaled, options.scale);
  PairEvidence& evidence = pair.evidence;
  pair.verdict = Verdict::close;
  if (differ(a.count, b.count)) {
    pair.reason = Reason::shape;
    return true;
  }
  if (options.masks_agree && is_attention_mask(ref, a) && is_attention_mask(other, unscaled)) {
    if (differ(a.zero, b.zero)) pair.reason = Reason::mask;
    return true;
  }
  const auto lowest = [](const Statistics& f) {
    return f.at_least(Flaw::neg_inf) > 0 ? Number{-INFINITY} : f.min;
  };
  if (options.masks_agree && (a.min < kHighestFp8Mask || b.min < kHighestFp8Mask) &&
      masks_agree(lowest(a), DType::f32, lowest(unscaled), DType::f32)) {
    // The mask's value drowns every statistic but the largest score.
    for (Statistics* side : {&a, &b}) {
      side->neg_inf = 0;
      side->min = side->mean = side->std = side->l2 = kUnknown;
      side->abs_max = std::abs(side->max);
    }
  }
  if (disagree_about_non_finite(a, b)) pair.reason = Reason::non_finite;

  // fmax passes over the statistics that either side lacks.
  const auto gap = [&](Number Statistics::*statistic) {
    const Number printed = (a.resolution + b.resolution) * std::abs(a.*statistic);
    const Number size = std::abs(b.*statistic - a.*statistic);
    return size < printed ? 0 : size - printed;
  };
  const Number extremes =
      std::fmax(std::fmax(gap(&Statistics::min), gap(&Statistics::max)), gap(&Statistics::abs_max));
  const auto finite = static_cast<Number>(a.count.value_or(b.count.value_or(0)) -
                                          std::min(a.count.value_or(0), a.non_finite()));
  const Number rms =
      is_known(a.l2) && finite > 0 ? a.l2 / std::sqrt(finite) : std::hypot(a.mean, a.std);
  Number moments = std::fmax(gap(&Statistics::mean), gap(&Statistics::std));
  if (finite > 0) moments = std::fmax(moments, gap(&Statistics::l2) / std::sqrt(finite));
  pair.max_abs = std::fmax(extremes, moments);
  if (!is_known(pair.max_abs))
    return pair.reason != Reason::none || a.non_finite() > 0 || a.count == 0U;

  const Number size = is_known(rms) ? rms : a.abs_max;
  const auto over = [](Number part, Number whole) {
    return part > 0 ? static_cast<double>(part / whole) : 0;
  };
  // One element is a noisier witness than a sum.
  const double l2 = is_known(rms) ? over(moments, size) : over(pair.max_abs, 2 * size);
  pair.error = {l2, l2, 0, over(extremes, a.abs_max)};
  Differences sums;
  sums.count = sums.compared = a.count.value_or(b.count.value_or(1000));
  sums.ref_zeros = a.zero.value_or(0);
  sums.aa = size * size * sums.compared;
  sums.dd = sums.aa * l2 * l2;
  sums.bb = b.abs_max * b.abs_max;
  // Sums are exact only to this, so less is no evidence of any difference.
  const Number slack = (evidence.holds_floats ? 2e-5 : 1e-9) * size;
  const bool counts_differ = differ(a.zero, b.zero) && !options.tolerance;
  sums.max_abs =
      extremes > 0 || moments > slack || counts_differ ? std::fmax(pair.max_abs, slack) : 0;
  take_evidence(sums, pair);
  if (const std::optional<Tolerance>& tolerance = options.tolerance) {
    const Number most = tolerance->atol + tolerance->rtol * a.abs_max;
    evidence.within_tolerance =
        !(extremes > most) && !(moments > tolerance->atol + tolerance->rtol * size + slack);
  }
  evidence.ref = precision_of_statistics(ref.dtype.value_or(DType::f32), *ref.statistics);
  evidence.other = precision_of_statistics(other.dtype.value_or(DType::f32), unscaled);
  return true;
}

}  // namespace numcheck
