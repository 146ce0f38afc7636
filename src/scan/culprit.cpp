#include "src/scan/culprit.hpp"

#include <algorithm>
#include <array>
#include <unordered_set>

#include <fmt/format.h>

#include "src/base/text.hpp"
#include "src/scan/judge.hpp"

namespace numcheck {
namespace {

bool is_result(Role role) {
  return role == Role::output || role == Role::none || role == Role::grad_input;
}

/// An allowed -Inf is as harmless as a mask's, but an allowed NaN still spreads.
bool is_sound(const Trace& trace, std::size_t i) {
  const TensorCheck& checked = trace.checks[i];
  return !trace.run.tensors[i].error && !checked.abnormal() && !checked.allowed.has(Flaw::nan) &&
         !checked.allowed.has(Flaw::pos_inf);
}

/// Whether the frame shows what went in, and all of that is sound.
bool has_sound_inputs(const Trace& trace, Groups::Members frame) {
  bool any_input = false;
  for (const std::size_t i : frame) {
    const Tensor& tensor = trace.run.tensors[i];
    if (!is_incoming(tensor.role) && tensor.role != Role::weight) continue;
    if (!is_sound(trace, i) || tensor.lacks_inputs) return false;
    any_input = any_input || is_incoming(tensor.role);
  }
  return any_input;
}

/// Hooks write a frame's tensors in any order, but what went in precedes what came out.
std::size_t first_in_frame(const Trace& trace, std::size_t abnormal) {
  for (const std::size_t i : trace.frames.of(abnormal)) {
    const Role role = trace.run.tensors[i].role;
    if (trace.checks[i].abnormal() && (is_incoming(role) || role == Role::weight)) return i;
  }
  return abnormal;
}

/// The abnormal tensors that could be the first, in order.
std::vector<std::size_t> find_candidates(const Trace& trace, std::size_t first) {
  const std::vector<Tensor>& tensors = trace.run.tensors;
  const Tensor& earliest = tensors[first];
  std::vector<std::size_t> candidates;
  for (std::size_t i = first; i < tensors.size() && tensors[i].batch == earliest.batch; ++i) {
    if (!trace.checks[i].abnormal() || tensors[i].rank != earliest.rank) continue;
    const bool tied = earliest.tie != 0 && tensors[i].tie == earliest.tie;
    // Gradients come after the forward pass wherever they were listed.
    const bool guessed = (earliest.order_guessed || tensors[i].order_guessed) &&
                         is_gradient(tensors[i].role) == is_gradient(earliest.role);
    // A module's result cannot precede its parts': the dump was written from the top down.
    const bool inner = (earliest.role == Role::output || earliest.role == Role::none) &&
                       !is_gradient(tensors[i].role) && trace.run.order > Order::index &&
                       is_inside(tensors[i].layer, earliest.layer);
    if (i == first || !trace.run.order_trusted || tied || guessed || inner) {
      candidates.push_back(i);
    }
  }
  return candidates;
}

/// Without a known order, the best sign is a frame that turned sound inputs into a bad result.
/// Every module around the culprit is such a frame too, so go as far in as the signs lead.
std::size_t best_guess(const Trace& trace, const std::vector<std::size_t>& candidates) {
  const std::vector<Tensor>& tensors = trace.run.tensors;
  const bool forward_is_bad =
      std::ranges::any_of(candidates, [&](std::size_t i) { return !is_gradient(tensors[i].role); });
  const auto is_origin = [&](std::size_t i) {
    const Role role = tensors[i].role;
    if (forward_is_bad && is_gradient(role)) return false;
    return role == Role::weight ||
           (!is_incoming(role) && has_sound_inputs(trace, trace.frames.of(i)));
  };
  const auto narrow = [&](std::size_t outer, const auto& test) {
    while (tensors[outer].role != Role::weight) {
      const auto inner = std::ranges::find_if(candidates, [&](std::size_t i) {
        return is_inside(tensors[i].layer, tensors[outer].layer) &&
               is_gradient(tensors[i].role) == is_gradient(tensors[outer].role) && test(i);
      });
      if (inner == candidates.end()) break;
      outer = *inner;
    }
    return outer;
  };
  const auto origin = std::ranges::find_if(candidates, is_origin);
  const std::size_t maker =
      origin == candidates.end() ? candidates.front() : narrow(*origin, is_origin);
  // If a module within it is bad without having made the value, the value arose before that one.
  return narrow(maker, [](std::size_t) { return true; });
}

/// A module's inputs may be listed after its parts, though they came before all of them.
bool is_input_around(const Tensor& input, const Tensor& part) {
  return input.role == Role::input && is_inside(part.layer, input.layer);
}

std::optional<std::size_t> find_previous(const Trace& trace, std::size_t culprit) {
  const std::vector<Tensor>& tensors = trace.run.tensors;
  for (std::size_t i = culprit; i-- > 0 && tensors[i].batch == tensors[culprit].batch;) {
    // A module's own input is what its first part follows.
    const bool encloses =
        tensors[i].role == Role::input && is_inside(tensors[culprit].layer, tensors[i].layer);
    if (tensors[i].rank == tensors[culprit].rank && (is_result(tensors[i].role) || encloses) &&
        !is_input_around(tensors[culprit], tensors[i]) && is_sound(trace, i) &&
        !trace.checks[i].mask && trace.frames.number_of(i) != trace.frames.number_of(culprit)) {
      return i;
    }
  }
  return std::nullopt;
}

/// A value that seems to arise between two layers may have come in with a module around both.
std::size_t find_way_in(const Trace& trace, std::size_t culprit) {
  const std::vector<Tensor>& tensors = trace.run.tensors;
  const Tensor& bad = tensors[culprit];
  const std::optional<std::size_t> previous = find_previous(trace, culprit);
  if (bad.role != Role::input || !previous) return culprit;
  std::unordered_set<Name> left;
  for (std::size_t i = culprit + 1; i < tensors.size() && tensors[i].batch == bad.batch; ++i) {
    const Tensor& outer = tensors[i];
    if (outer.rank != bad.rank || !is_inside(bad.layer, outer.layer) ||
        !left.insert(outer.layer).second)
      continue;
    for (const std::size_t own : trace.frames.of(i)) {
      if (trace.checks[own].abnormal() && is_input_around(tensors[own], tensors[*previous]))
        return find_way_in(trace, own);
    }
  }
  return culprit;
}

Cause find_cause(const Trace& trace, const Culprit& culprit) {
  const std::vector<Tensor>& tensors = trace.run.tensors;
  const Tensor& tensor = tensors[culprit.tensor];
  if (tensor.role == Role::weight) return Cause::weight;
  if (!is_incoming(tensor.role)) {
    const bool created = has_sound_inputs(trace, trace.frames.of(culprit.tensor));
    return created ? Cause::created : Cause::unknown;
  }
  if (tensor.role == Role::input && tensor.layer.empty() && !culprit.previous) return Cause::input;
  // What lies between it and the last finite result may be unread, filtered out or allowed.
  for (std::size_t i = culprit.tensor + 1;
       i-- > 0 && i != culprit.previous && tensors[i].batch == tensor.batch;) {
    const bool unsound =
        is_result(tensors[i].role) && !is_sound(trace, i) && !trace.checks[i].abnormal();
    if (tensors[i].rank == tensor.rank && (tensors[i].follows_gap || unsound))
      return Cause::unknown;
  }
  if (culprit.previous) return Cause::between;
  // Where only inputs were dumped, an earlier layer's shows that this one is not the data.
  for (std::size_t i = culprit.tensor; i-- > 0 && tensors[i].batch == tensor.batch;) {
    if (tensors[i].rank == tensor.rank && tensors[i].role != Role::weight &&
        tensors[i].layer != tensor.layer && !is_inside(tensor.layer, tensors[i].layer) &&
        !is_input_around(tensor, tensors[i]) && !trace.checks[i].abnormal() &&
        !trace.checks[i].mask) {
      return Cause::unknown;
    }
  }
  return tensor.role == Role::input ? Cause::input : Cause::unknown;
}

/// Layers that run beside a sibling, not after it, and so stay clean when the sibling is bad.
bool is_parallel_branch(std::string_view layer) {
  constexpr std::array<std::string_view, 18> kBranches = {"k",
                                                          "v",
                                                          "key",
                                                          "value",
                                                          "k_proj",
                                                          "v_proj",
                                                          "k_lin",
                                                          "v_lin",
                                                          "wk",
                                                          "wv",
                                                          "k_norm",
                                                          "up_proj",
                                                          "w3",
                                                          "wi_1",
                                                          "rotary_emb",
                                                          "wpe",
                                                          "position_embeddings",
                                                          "token_type_embeddings"};
  return std::ranges::find(kBranches, layer.substr(layer.find_last_of("./") + 1)) !=
         kBranches.end();
}

}  // namespace

std::string_view name_of(Cause cause) {
  constexpr std::array<std::string_view, 5> kNames = {"created", "between", "input", "weight",
                                                      "unknown"};
  return kNames[static_cast<std::size_t>(cause)];
}

Answer find_culprit(const Trace& trace, std::size_t first) {
  const std::vector<Tensor>& tensors = trace.run.tensors;

  const std::vector<std::size_t> candidates = find_candidates(trace, first);
  Answer answer;
  answer.certain = trace.run.order_trusted && !tensors[first].order_guessed &&
                   std::ranges::all_of(candidates, [&](std::size_t i) {
                     return trace.frames.number_of(i) == trace.frames.number_of(first);
                   });
  answer.culprit.tensor =
      first_in_frame(trace, answer.certain ? first : best_guess(trace, candidates));
  answer.culprit.tensor = find_way_in(trace, answer.culprit.tensor);
  // A tensor without a batch is listed first, but could belong anywhere among the batches.
  for (std::size_t i = first; !tensors[first].batch && i < tensors.size(); ++i) {
    if (tensors[i].batch && trace.checks[i].abnormal()) answer.certain = false;
  }
  answer.culprit.previous = find_previous(trace, answer.culprit.tensor);
  answer.culprit.cause = find_cause(trace, answer.culprit);
  return answer;
}

std::vector<std::size_t> find_history(const Trace& trace, std::size_t culprit) {
  constexpr std::size_t kBatchesShown = 6;
  const Tensor& tensor = trace.run.tensors[culprit];
  std::vector<std::size_t> history;
  for (std::size_t i = culprit; i-- > 0 && history.size() < kBatchesShown;) {
    const Tensor& other = trace.run.tensors[i];
    if (other.batch && other.batch != tensor.batch && other.rank == tensor.rank &&
        other.call == tensor.call && other.name == tensor.name && !other.error) {
      history.insert(history.begin(), i);
    }
  }
  return history;
}

Message doubt_about(const Trace& trace, const Culprit& culprit) {
  const Tensor& tensor = trace.run.tensors[culprit.tensor];
  if (tensor.tie != 0)
    return trace.run.order == Order::index ? "several layers share its position"
                                           : "several files have the same time";
  if (!trace.run.order_doubt.empty()) return trace.run.order_doubt;
  if (!tensor.batch && trace.run.tensors.back().batch) return "it belongs to no batch";
  return "modules are listed before their parts, which ran first";
}

std::optional<std::string> overwrite_warning(const Trace& trace, const Culprit& culprit) {
  const std::vector<Tensor>& tensors = trace.run.tensors;
  const Tensor& bad = tensors[culprit.tensor];
  const FlawSet findings = trace.checks[culprit.tensor].findings;
  // Positions keep calls apart, and a softmax does turn -Inf into finite values.
  if (trace.run.order <= Order::index || bad.role == Role::weight || is_gradient(bad.role) ||
      !(findings.has(Flaw::nan) || findings.has(Flaw::pos_inf))) {
    return std::nullopt;
  }
  std::uint64_t clean = 0;
  for (std::size_t i = culprit.tensor + 1; i < tensors.size() && tensors[i].batch == bad.batch;
       ++i) {
    const Tensor& next = tensors[i];
    if (next.rank != bad.rank || next.error || next.layer == bad.layer ||
        next.role == Role::weight || is_gradient(next.role) ||
        (next.role == Role::input &&
         (bad.role != Role::input || is_inside(bad.layer, next.layer))) ||
        trace.checks[i].mask || !holds_floats(next)) {
      continue;
    }
    if (trace.checks[i].abnormal()) break;
    if (!is_parallel_branch(next.layer)) ++clean;
  }
  if (clean == 0) return std::nullopt;
  return fmt::format(
      "{} is followed by {}, though bad values usually spread. If its layer is called twice, a "
      "later call may have overwritten the first; put a counter in the names (0007_name) to keep "
      "calls apart",
      bad.name, counted(clean, "clean tensor"));
}

}  // namespace numcheck
