#include "src/cause/candidates.hpp"

#include <algorithm>

namespace numcheck {
namespace {

bool could_precede(const Run& run, const Tensor& later, const Tensor& earlier) {
  const bool tied = earlier.tie != 0 && later.tie == earlier.tie;
  // Gradients come after the forward pass wherever they were listed.
  const bool guessed = (earlier.order_guessed || later.order_guessed) &&
                       is_gradient(later.role) == is_gradient(earlier.role);
  // A module's result cannot precede its parts': the dump was written from the top down.
  const bool inner = (earlier.role == Role::output || earlier.role == Role::none) &&
                     !is_gradient(later.role) && run.order > Order::index &&
                     is_inside(later.layer, earlier.layer);
  return !run.order_trusted || tied || guessed || inner;
}

/// Goes from a module into its flagged parts, for as long as one of them passes `test`.
std::size_t innermost(const Trace& trace, const std::vector<std::size_t>& candidates,
                      std::size_t outer, FunctionRef<bool(std::size_t)> test) {
  while (trace[outer].role != Role::weight) {
    const auto inner = std::ranges::find_if(candidates, [&](std::size_t i) {
      return is_inside(trace[i].layer, trace[outer].layer) &&
             is_gradient(trace[i].role) == is_gradient(trace[outer].role) && test(i);
    });
    if (inner == candidates.end()) break;
    outer = *inner;
  }
  return outer;
}

/// In the order of the names, the last layers may be listed first, as "final_norm" is before "h.0".
/// Trouble then starts where a flagged tensor follows a sound one.
std::size_t first_after_a_sound_one(const Trace& trace,
                                    const std::vector<std::size_t>& candidates) {
  const auto follows_sound = [&](std::size_t i) {
    if (is_gradient(trace[i].role) != is_gradient(trace[candidates.front()].role)) return false;
    for (const std::size_t earlier : backwards(trace.before(i))) {
      if (trace.mark(earlier) == Mark::flagged) return false;
      if (trace.mark(earlier) == Mark::sound) return true;
    }
    return false;
  };
  const auto first = std::ranges::find_if(candidates, follows_sound);
  return first == candidates.end() ? candidates.front() : *first;
}

}  // namespace

std::vector<std::size_t> find_candidates(const Trace& trace, std::size_t listed_first) {
  std::vector<std::size_t> candidates = {listed_first};
  for (const std::size_t i : trace.after(listed_first)) {
    if (trace.is_flagged(i) && could_precede(trace.run, trace[i], trace[listed_first]))
      candidates.push_back(i);
  }
  return candidates;
}

// The best sign is a frame that turned sound inputs into a flagged result. Every module around the
// culprit is such a frame too, so go as far in as the signs lead.
std::size_t likeliest_first(const Trace& trace, const std::vector<std::size_t>& candidates) {
  const bool forward_is_flagged =
      std::ranges::any_of(candidates, [&](std::size_t i) { return !is_gradient(trace[i].role); });
  const auto made_it = [&](std::size_t i) {
    const Role role = trace[i].role;
    if (forward_is_flagged && is_gradient(role)) return false;
    return role == Role::weight || (!is_incoming(role) && trace.came_from_sound_inputs(i));
  };
  std::size_t outer = candidates.front();
  if (const auto maker = std::ranges::find_if(candidates, made_it); maker != candidates.end()) {
    outer = innermost(trace, candidates, *maker, made_it);
  } else if (trace.run.order == Order::name) {
    outer = first_after_a_sound_one(trace, candidates);
  }
  // If a part of it is flagged without having made the fault, the fault arose before that part.
  return innermost(trace, candidates, outer, [](std::size_t) { return true; });
}

}  // namespace numcheck
