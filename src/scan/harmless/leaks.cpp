#include "src/scan/harmless/leaks.hpp"

namespace numcheck {

std::optional<std::size_t> find_leak_source(const ScanReport& report) {
  const std::vector<Tensor>& tensors = report.run.tensors;
  const Culprit& culprit = *report.culprit;
  const Tensor& bad = tensors[culprit.tensor];
  const FlawSet findings = report.checks[culprit.tensor].findings;
  if (bad.role == Role::weight || !findings.any_non_finite() || report.is_traced())
    return std::nullopt;
  std::optional<std::size_t> latest;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    const TensorCheck& check = report.checks[i];
    const Tensor& source = tensors[i];
    if (!is_unused(check.harmless) || check.findings.any_non_finite() ||
        source.pass() != bad.pass())
      continue;
    // NaN makes no Inf, and -Inf is mostly a mask's.
    if (!check.allowed.has(Flaw::pos_inf) &&
        !(check.allowed.has(Flaw::nan) && findings.has(Flaw::nan)))
      continue;
    if (source.layer == bad.layer && goes_into_frame(source.role) && !is_incoming(bad.role) &&
        (source.call == bad.call || is_gradient(bad.role)))
      return i;
    // A layer whose own inputs are all finite made it by itself.
    if (i < culprit.tensor &&
        (culprit.cause != Cause::created || is_inside(source.layer, bad.layer)))
      latest = i;
  }
  return latest;
}

}  // namespace numcheck
