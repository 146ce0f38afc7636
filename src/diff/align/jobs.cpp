#include "src/diff/align/jobs.hpp"

#include <algorithm>

#include "src/base/text.hpp"
#include "src/diff/align/rearrange.hpp"
#include "src/diff/window.hpp"

namespace numcheck {
namespace {

void apply_rule(const MapRule& rule, CompareJob& job) {
  try {
    rearrange(rule.form, job.ref, job.other);
  } catch (const Error& failure) {
    throw Error("{}: {}; correct the rule", rule.origin, failure.what());
  }
  job.options.scale *= rule.scale;
  if (rule.tolerance) job.options.tolerance = rule.tolerance;
}

/// One attention kernel takes its mask as booleans, and another adds it to the scores. True means
/// visible to some and hidden to others, so the first values decide that.
void unify_masks(CompareJob& job) {
  constexpr std::uint64_t kSampleValues = 4096;
  const bool ref_has_flags = job.ref.dtype == DType::boolean;
  const View& flags = ref_has_flags ? job.ref : job.other;
  View& added = ref_has_flags ? job.other : job.ref;
  if (flags.dtype != DType::boolean || !is_float(added.dtype) || element_count(flags.shape) == 0)
    return;
  const Box box = window_around(flags.shape, Shape(flags.shape.size()), kSampleValues);
  const Array values = load(added, box);
  if ((values > 0).any()) return;
  added = as_flags(added, 2 * ((values != 0) == (load(flags, box) != 0)).count() > values.size());
}

}  // namespace

bool can_be_compared(const CompareJob& job) {
  return job.ref.shape == job.other.shape &&
         is_complex(job.ref.dtype) == is_complex(job.other.dtype);
}

void JobMaker::find_scales_and_padding(const Run& ref, const Run& other, Pairing& pairing) {
  ref_scales_.find(ref, other, Side::ref, pairing);
  other_scales_.find(ref, other, Side::other, pairing);
  if (!options_.mask) return;
  ref_padding_.add_masks(ref, *options_.mask);
  if (!ref_padding_.has_mask()) other_padding_.add_masks(other, *options_.mask);
  if (!options_.mask->empty() && !ref_padding_.has_mask() && !other_padding_.has_mask())
    pairing.errors.push_back({.reason = {Topic::no_such_mask, {*options_.mask}}});
}

CompareJob JobMaker::make(const Tensor& ref, const Tensor& other, const MapRule* rule) const {
  CompareJob job{ref_scales_.view_of(ref), other_scales_.view_of(other)};
  if (is_gradient(ref.role) || is_gradient(other.role)) job.options.scale = 1 / options_.loss_scale;
  if (options_.rule == Rule::tolerance) job.options.tolerance = options_.tolerance;
  int last = -1;
  for (const Name name : {ref.name, other.name}) {
    for (const int i : tolerated_.matching(name)) last = std::max(last, i);
  }
  if (last >= 0) job.options.tolerance = options_.tolerances[last];
  const auto same_count = [&] {
    return element_count(job.ref.shape) == element_count(job.other.shape);
  };
  // A raw file that is to be permuted holds REF's axes in another order.
  if (rule != nullptr && !other.shape_known && same_count() && rule->form.reshape.empty() &&
      rule->form.permute.size() == ref.shape.size()) {
    Shape stored = ref.shape;
    for (std::size_t axis = 0; axis < stored.size(); ++axis)
      stored[rule->form.permute[axis]] = ref.shape[axis];
    job.other = job.other.reshaped(stored);
  }
  if (rule != nullptr) apply_rule(*rule, job);
  job.options.masks_agree = !job.options.tolerance && options_.rule != Rule::exact;
  if (!ref.shape_known && job.ref.shape.size() == 1 && same_count()) {
    job.ref = job.ref.reshaped(job.other.shape);
  } else if ((!other.shape_known && job.other.shape.size() == 1 && same_count()) ||
             without_unit_axes(job.ref.shape) == without_unit_axes(job.other.shape)) {
    job.other = job.other.reshaped(job.ref.shape);
  }
  if (job.ref.source && job.other.source && can_be_compared(job)) {
    if (job.options.masks_agree && job.ref.dtype != job.other.dtype && contains(ref.name, "mask"))
      unify_masks(job);
    ref_padding_.apply(ref, job);
    other_padding_.apply(other, job);
  }
  return job;
}

}  // namespace numcheck
