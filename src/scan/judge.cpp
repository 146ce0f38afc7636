#include "src/scan/judge.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include <fmt/ranges.h>

#include "numcheck/error.hpp"
#include "src/base/text.hpp"
#include "src/classify/kinds.hpp"
#include "src/classify/masks.hpp"
#include "src/classify/saved_state.hpp"

namespace numcheck {
namespace {

FlawSet find_flaws(const Tensor& tensor, const Statistics& statistics, const ScanOptions& options) {
  FlawSet flaws;
  for (const Flaw flaw : {Flaw::nan, Flaw::pos_inf, Flaw::neg_inf}) {
    if (statistics.at_least(flaw) > 0) flaws.add(flaw);
  }
  if (!options.fits || !holds_floats(tensor) || is_step_counter(tensor)) return flaws;
  // The extremes decide where only statistics were recorded, and agree with the counts elsewhere.
  if (statistics.abs_max >= overflow_threshold(*options.fits)) flaws.add(Flaw::overflow);
  if (statistics.underflow) {
    const std::uint64_t nonzero = *statistics.count - statistics.non_finite() - *statistics.zero;
    if (static_cast<double>(*statistics.underflow) >
        options.max_underflow * static_cast<double>(nonzero)) {
      flaws.add(Flaw::underflow);
    }
  } else if (statistics.abs_max > 0 && statistics.abs_max <= underflow_threshold(*options.fits) &&
             options.max_underflow < 1) {
    flaws.add(Flaw::underflow);
  }
  return flaws;
}

FlawSet every_flaw() {
  FlawSet flaws;
  for (const Flaw flaw : kFlaws) flaws.add(flaw);
  return flaws;
}

/// In the order of Suspect::Kind.
constexpr std::array<std::string_view, 8> kSuspectKinds = {
    "zeros", "empty", "junk", "clamped", "collapsed", "impossible", "spike", "growth"};

/// Those of that name, or all.
std::set<Suspect::Kind> suspect_kinds(std::optional<std::string_view> name = {}) {
  std::set<Suspect::Kind> kinds;
  for (std::size_t i = 0; i < kSuspectKinds.size(); ++i) {
    if (!name || name == kSuspectKinds[i]) kinds.insert(static_cast<Suspect::Kind>(i));
  }
  return kinds;
}

std::optional<Allowance> parse_kinds(std::string_view glob, std::string_view list) {
  Allowance allowance{std::string(glob)};
  for (const std::string_view item : split(list, ',')) {
    const std::string word = to_lower(trim(item));
    bool known = false;
    for (const Flaw flaw : kFlaws) {
      if (word == name_of(flaw) || (word == "inf" && name_of(flaw).ends_with("inf"))) {
        allowance.flaws.add(flaw);
        known = true;
      }
    }
    for (const Suspect::Kind kind : suspect_kinds(word)) {
      allowance.suspects.insert(kind);
      known = true;
    }
    if (!known) return std::nullopt;
  }
  return allowance;
}

}  // namespace

std::string_view name_of(Flaw flaw) {
  constexpr std::array<std::string_view, 5> kNames = {"nan", "+inf", "-inf", "overflow",
                                                      "underflow"};
  return kNames[static_cast<std::size_t>(flaw)];
}

std::string_view name_of(Suspect::Kind kind) {
  return kSuspectKinds[static_cast<std::size_t>(kind)];
}

Allowance parse_allowance(std::string_view text) {
  const std::size_t colon = text.rfind(':');
  if (colon != std::string_view::npos) {
    const std::string_view list = text.substr(colon + 1);
    if (const auto allowance = parse_kinds(text.substr(0, colon), list)) return *allowance;
    // Names such as "dense:0" and "onnx::Conv" have colons of their own.
    const bool part_of_name = list.find_first_of("0123456789*?/.") != std::string_view::npos ||
                              text.substr(0, colon).ends_with(':');
    if (!part_of_name) {
      throw Error(
          "'{}' is not a list of nan, +inf, -inf, overflow, underflow and the kinds of suspect "
          "({}); "
          "if the colon belongs to the name, write ? in its place",
          list, fmt::join(kSuspectKinds, ", "));
    }
  }
  return {std::string(text), every_flaw(), suspect_kinds()};
}

std::optional<std::uint64_t> CheckedTensor::first_bad() const {
  const FlawSet& flaws = findings.any() ? findings : allowed;
  std::uint64_t first = kNowhere;
  for (const Flaw flaw : FirstPositions::kLocated) {
    const bool outranked = flaw == Flaw::overflow && flaws.any_non_finite();
    if (flaws.has(flaw) && !outranked) first = std::min(first, statistics.first[flaw]);
  }
  return first == kNowhere ? std::nullopt : std::optional(first);
}

std::vector<std::string> globs_of(const std::vector<Allowance>& allowances) {
  std::vector<std::string> globs;
  std::ranges::transform(allowances, std::back_inserter(globs), &Allowance::glob);
  return globs;
}

TensorCheck Judge::check(const Tensor& tensor, const Statistics& statistics) const {
  // What did harm is a finding, however much it looks like a mask.
  const Operation* operation = run_.operation_of(tensor);
  const bool did_harm = operation != nullptr && operation->link;
  TensorCheck checked{.mask = !did_harm && is_attention_mask(tensor, statistics) &&
                              !(tensor.in_checkpoint && is_optimizer_state(tensor))};
  if (checked.mask) return checked;
  const FlawSet flaws = find_flaws(tensor, statistics, options_);
  const bool starts_chain = did_harm && operation->starts_chain();
  if (!flaws.any() && !starts_chain) return checked;
  FlawSet allowed = tensor.flaws_allowed ? every_flaw() : FlawSet();
  if (is_initial_infinity(tensor, statistics)) allowed = every_flaw();
  for (const int i : allowed_.matching(tensor)) allowed.add(options_.allowances[i].flaws);
  for (const Flaw flaw : kFlaws) {
    if (flaws.has(flaw)) (allowed.has(flaw) ? checked.allowed : checked.findings).add(flaw);
  }
  // A start may be finite as dumped: memory that was never written, or values since overwritten.
  const bool is_excused =
      flaws.any_non_finite() ? !checked.findings.any_non_finite() : allowed.any_non_finite();
  checked.starts_harm = starts_chain && !is_excused;
  return checked;
}

}  // namespace numcheck
