#include "src/diff/first.hpp"

#include <algorithm>
#include <map>
#include <span>
#include <tuple>

#include "numcheck/frames.hpp"

namespace numcheck {
namespace {

class FirstFinder {
 public:
  FirstFinder(std::span<const Pair> pairs, const JudgeOptions& judging)
      : pairs_(pairs), judging_(judging) {}

  First find(std::size_t earliest) {
    const Tensor& first = tensor_at(earliest);
    std::vector<std::size_t> candidates;
    for (std::size_t i = 0; i < pairs_.size(); ++i) {
      const Tensor& tensor = tensor_at(i);
      if (tensor.pass() != first.pass()) continue;
      Agreement& frame = frames_[frame_of(i)];
      std::optional<bool>& agree = tensor.role == Role::weight ? frame.weights : frame.inputs;
      if (tensor.role == Role::weight || is_incoming(tensor.role))
        agree = agree.value_or(true) && !diverged(i);
      const bool could_be_first = !judging_.lead.order_trusted ||
                                  (first.tie != 0 && tensor.tie == first.tie) ||
                                  first.order_guessed || tensor.order_guessed;
      if (diverged(i) && is_gradient(tensor.role) == is_gradient(first.role) &&
          (i == earliest || could_be_first)) {
        candidates.push_back(i);
      }
    }
    const bool certain = judging_.lead.order_trusted && !first.order_guessed &&
                         std::ranges::all_of(candidates, [&](std::size_t i) {
                           return frame_of(i) == frame_of(earliest);
                         });
    const std::size_t chosen = cause_in_frame(certain ? earliest : best_guess(candidates));
    const Agreement& frame = frames_[frame_of(chosen)];
    return {{.pair = chosen, .inputs_agree = frame.inputs, .weights_agree = frame.weights},
            certain};
  }

 private:
  using FrameKey = std::tuple<std::string_view, std::uint32_t, bool>;
  struct Agreement {
    std::optional<bool> inputs, weights;
  };

  [[nodiscard]] const Tensor& tensor_at(std::size_t i) const { return judging_.tensor_of(i); }
  [[nodiscard]] bool diverged(std::size_t i) const {
    return pairs_[i].verdict == Verdict::diverged;
  }
  [[nodiscard]] FrameKey frame_of(std::size_t i) const {
    return {tensor_at(i).layer, tensor_at(i).call, is_gradient(tensor_at(i).role)};
  }

  /// What went into a frame precedes what came out, however they were written.
  [[nodiscard]] std::size_t cause_in_frame(std::size_t result) const {
    for (std::size_t i = 0; i < pairs_.size(); ++i) {
      const Tensor& tensor = tensor_at(i);
      if (diverged(i) && (is_incoming(tensor.role) || tensor.role == Role::weight) &&
          tensor.pass() == tensor_at(result).pass() && frame_of(i) == frame_of(result)) {
        return i;
      }
    }
    return result;
  }

  /// A weight, or the innermost frame whose inputs agreed; else the first after one that agrees.
  std::size_t best_guess(const std::vector<std::size_t>& candidates) {
    std::optional<std::size_t> origin;
    for (const std::size_t i : candidates) {
      if (tensor_at(i).role == Role::weight) return i;
      if (frames_[frame_of(i)].inputs == true &&
          (!origin || is_inside(tensor_at(i).layer, tensor_at(*origin).layer)))
        origin = i;
    }
    const auto inside = std::ranges::find_if(candidates, [&](std::size_t i) {
      return origin ? is_inside(tensor_at(i).layer, tensor_at(*origin).layer)
                    : i > 0 && !diverged(i - 1);
    });
    if (judging_.lead.order < Order::name && !origin) return candidates.front();
    return inside == candidates.end() ? origin.value_or(candidates.front()) : *inside;
  }

  std::span<const Pair> pairs_;
  const JudgeOptions& judging_;
  std::map<FrameKey, Agreement> frames_;
};

}  // namespace

std::optional<First> find_first(std::span<const Pair> pairs, const JudgeOptions& judging) {
  const auto earliest = std::ranges::find(pairs, Verdict::diverged, &Pair::verdict);
  if (earliest == pairs.end()) return std::nullopt;
  return FirstFinder(pairs, judging).find(static_cast<std::size_t>(earliest - pairs.begin()));
}

}  // namespace numcheck
