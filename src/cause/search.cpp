#include "src/cause/search.hpp"

#include <algorithm>
#include <array>
#include <unordered_set>

#include "src/cause/candidates.hpp"

namespace numcheck {
namespace {

bool is_result(Role role) {
  return role == Role::output || role == Role::none || role == Role::grad_input;
}

/// A module's inputs may be listed after its parts, though they came before all of them.
bool is_input_around(const Tensor& input, const Tensor& part) {
  return input.role == Role::input && is_inside(part.layer, input.layer);
}

/// Hooks write a frame's tensors in any order, but what went in precedes what came out.
std::size_t first_in_frame(const Trace& trace, std::size_t flagged) {
  for (const std::size_t i : trace.frame_of(flagged)) {
    if (trace.is_flagged(i) && goes_into_frame(trace[i].role)) return i;
  }
  return flagged;
}

std::optional<std::size_t> find_previous(const Trace& trace, std::size_t flagged) {
  const Tensor& tensor = trace[flagged];
  for (const std::size_t i : backwards(trace.before(flagged))) {
    // A module's own input is what its first part follows.
    if ((is_result(trace[i].role) || is_input_around(trace[i], tensor)) &&
        !is_input_around(tensor, trace[i]) && trace.mark(i) == Mark::sound &&
        trace[i].frame() != tensor.frame()) {
      return i;
    }
  }
  return std::nullopt;
}

/// A fault that seems to arise between two layers may have come in with a module around both.
std::size_t find_way_in(const Trace& trace, std::size_t flagged) {
  const std::optional<std::size_t> previous = find_previous(trace, flagged);
  if (trace[flagged].role != Role::input || !previous) return flagged;
  std::unordered_set<Name> seen;
  for (const std::size_t outer : trace.after(flagged)) {
    if (!is_inside(trace[flagged].layer, trace[outer].layer) ||
        !seen.insert(trace[outer].layer).second)
      continue;
    for (const std::size_t i : trace.frame_of(outer)) {
      if (trace.is_flagged(i) && is_input_around(trace[i], trace[*previous]))
        return find_way_in(trace, i);
    }
  }
  return flagged;
}

/// Whether anything between it and the last sound result was not read, left out or allowed.
bool follows_the_unknown(const Trace& trace, const FirstCause& first) {
  for (const std::size_t i : backwards(trace.before(first.tensor))) {
    if (i == first.previous) break;
    if (trace[i].follows_gap || (is_result(trace[i].role) && trace.mark(i) == Mark::unknown))
      return true;
  }
  return trace[first.tensor].follows_gap;
}

/// Where only inputs were dumped, an earlier layer's shows that this one is not the data.
bool follows_another_layer(const Trace& trace, std::size_t input) {
  const Tensor& tensor = trace[input];
  return std::ranges::any_of(trace.before(input), [&](std::size_t i) {
    return trace[i].role != Role::weight && trace[i].layer != tensor.layer &&
           !is_inside(tensor.layer, trace[i].layer) && !is_input_around(tensor, trace[i]) &&
           !trace.is_flagged(i) && trace.mark(i) != Mark::mask;
  });
}

Cause cause_of(const Trace& trace, const FirstCause& first) {
  const Tensor& tensor = trace[first.tensor];
  if (tensor.role == Role::weight) return Cause::weight;
  if (!is_incoming(tensor.role))
    return trace.came_from_sound_inputs(first.tensor) ? Cause::created : Cause::unknown;
  if (tensor.role == Role::input && tensor.layer.empty() && !first.previous) return Cause::input;
  if (follows_the_unknown(trace, first)) return Cause::unknown;
  if (first.previous) return Cause::between;
  return tensor.role == Role::input && !follows_another_layer(trace, first.tensor) ? Cause::input
                                                                                   : Cause::unknown;
}

}  // namespace

std::string_view name_of(Cause cause) {
  constexpr std::array<std::string_view, 5> kNames = {"created", "between", "input", "weight",
                                                      "unknown"};
  return kNames[static_cast<std::size_t>(cause)];
}

FirstCause find_first_cause(const Trace& trace, std::size_t listed_first) {
  const Tensor& listed = trace[listed_first];
  const std::vector<std::size_t> candidates = find_candidates(trace, listed_first);
  const bool has_no_rival = trace.run.order_trusted && !listed.order_guessed &&
                            std::ranges::all_of(candidates, [&](std::size_t i) {
                              return trace[i].frame() == listed.frame();
                            });
  const std::size_t chosen = has_no_rival ? listed_first : likeliest_first(trace, candidates);
  FirstCause first{find_way_in(trace, first_in_frame(trace, chosen))};
  first.previous = find_previous(trace, first.tensor);
  first.cause = cause_of(trace, first);
  // A tensor without a batch is listed first, but could belong anywhere among the batches.
  first.certain = has_no_rival && (listed.batch || !trace.flags_a_batch());
  return first;
}

Message doubt_about(const Trace& trace, const FirstCause& first) {
  const Run& run = trace.run;
  const Tensor& tensor = trace[first.tensor];
  if (!run.order_trusted && !run.order_doubt.empty()) return run.order_doubt;
  if (tensor.tie != 0)
    return run.order == Order::index ? "several layers share its position"
                                     : "several files have the same time";
  if (!run.order_doubt.empty()) return run.order_doubt;
  if (!tensor.batch && run.tensors.back().batch) return "it belongs to no batch";
  return "modules are listed before their parts, which ran first";
}

}  // namespace numcheck
