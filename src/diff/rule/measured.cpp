#include "src/diff/rule/measured.hpp"

#include <algorithm>

#include "src/base/text.hpp"
#include "src/diff/rule/constants.hpp"

namespace numcheck {
namespace {

using namespace rule;

std::string_view parent_of(std::string_view layer) {
  const std::size_t end = layer.find_last_of("./");
  return end == std::string_view::npos ? std::string_view() : layer.substr(0, end);
}

}  // namespace

bool is_reference(const Run& run) { return run.noise_precision || !run.noise.empty(); }

MeasuredNoise::MeasuredNoise(const PairedRuns& runs) : runs_(runs) {
  std::vector<bool> pinned_in_both(runs.ref.tensors.size());
  for (const Match& match : runs.pairing.matches) {
    // A reference's marks are those of the runs that measured its noise, not of its values.
    if (!runs.other.tensors[match.other].pinned || is_reference(runs.other)) continue;
    is_pinned_ = pinned_in_both[match.ref] = true;
    const Tensor& tensor = runs.ref.tensors[match.ref];
    if (tensor.role == Role::output) pinned_layers_.insert(tensor.layer);
  }
  for (std::size_t i = 0; is_pinned_ && i < pinned_in_both.size(); ++i) {
    const Tensor& tensor = runs.ref.tensors[i];
    if (!tensor.pinned || pinned_in_both[i]) continue;
    loose_layers_.insert(
        pinned_around(tensor.role == Role::input ? tensor.layer.view() : parent_of(tensor.layer)));
  }
}

std::string_view MeasuredNoise::pinned_around(std::string_view layer) const {
  while (!layer.empty() && !pinned_layers_.contains(layer)) layer = parent_of(layer);
  return layer;
}

bool MeasuredNoise::is_pinned(std::size_t pair) const {
  const Tensor& tensor = runs_.ref.tensors[runs_.pairing.matches[pair].ref];
  return is_pinned_ &&
         !loose_layers_.contains(pinned_around(tensor.role == Role::input ? parent_of(tensor.layer)
                                                                          : tensor.layer.view()));
}

const Measures* MeasuredNoise::of(std::size_t pair) const {
  const Tensor& tensor = runs_.ref.tensors[runs_.pairing.matches[pair].ref];
  if (tensor.noise == 0) return nullptr;
  const Noise& noise = runs_.ref.noise.at(tensor.noise - 1);
  const std::optional<Measures>& measures = is_pinned(pair) ? noise.pinned : noise.free;
  return measures ? &*measures : nullptr;
}

std::vector<Diagnostic> MeasuredNoise::faults(std::span<const Pair> pairs) const {
  std::vector<Diagnostic> found;
  const Tensor* unmeasured = nullptr;
  std::size_t count = 0;
  for (std::size_t i = 0; i < pairs.size(); ++i) {
    const Tensor& tensor = runs_.ref.tensors[pairs[i].ref];
    if (pairs[i].evidence.holds_floats && tensor.role != Role::weight && of(i) == nullptr &&
        count++ == 0)
      unmeasured = &tensor;
    if (tensor.role == Role::input && tensor.layer.empty() &&
        pairs[i].verdict == Verdict::diverged && found.empty()) {
      found.push_back(error_of(tensor,
                               "the reference was made for other inputs than NEW was given; "
                               "make it again with NEW's inputs"));
    }
  }
  if (unmeasured != nullptr) {
    found.push_back(
        error_of(*unmeasured, fmt::format("the reference lacks the noise of {}, such as this one; "
                                          "make it again with numcheck.reference",
                                          counted(count, "tensor"))));
  }
  return found;
}

Measures allowed_by_noise(const Observation& seen, const Measures& noise, Precision precision) {
  const double unit = roundoff(precision);
  if (noise.l2 >= kUnstable) return {INFINITY, INFINITY, INFINITY, INFINITY};
  const double factor = seen.count < kFewValues ? kFewValuesFactor : 1;
  const double l2 = factor * std::max(noise.l2, kLeastNoise * unit);
  const double l1 =
      std::isnan(noise.l1) ? INFINITY : factor * std::max(noise.l1, kLeastNoise * unit);
  const double peak = std::isnan(noise.peak) ? INFINITY : std::max(noise.peak, kPeakOverRms * l2);
  // fmin passes over a bias that was not measured.
  const double bias =
      seen.count < kFewValues
          ? kNoiseMargin.l2 * l2
          : std::max(kLeastBias * unit, std::fmin(kNoiseMargin.bias * noise.bias, kMostBias * l2));
  return {kNoiseMargin.l2 * l2, kNoiseMargin.l1 * l1, bias, kNoiseMargin.peak * peak};
}

}  // namespace numcheck
