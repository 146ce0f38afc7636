#pragma once

#include "src/diff/rule/classifier.hpp"
#include "src/diff/rule/routing.hpp"

namespace numcheck {

/// The known ways in which a model amplifies rounding. Each is a second look at a pair of one batch
/// that would diverge. A step is a position in `batch`.
class Amplifiers {
 public:
  Amplifiers(const PairedRuns& runs, std::span<Pair> pairs, std::span<const std::size_t> batch,
             const JudgeOptions& options, const Classifier& classifier, History& history,
             std::vector<Sensitivity>& sensitive)
      : runs_(runs),
        pairs_(pairs),
        batch_(batch),
        options_(options),
        classifier_(classifier),
        history_(history),
        sensitive_(sensitive),
        routing_(runs, pairs, batch) {}

  /// If one of them explains the pair, it is listed, and the history takes what passes on.
  bool explain(std::size_t step, const Observation& seen);
  /// For a pair that passes: whether flipped tokens make most of its error. The history then takes
  /// only the rest, so that they do not hide a later fault.
  bool owes_error_to_flips(std::size_t step, const Observation& seen);
  /// Under the measured rule: lists a pair that passes, but that the auto rule would call a jump.
  void list_if_jump(std::size_t step, const Observation& seen);

 private:
  void list(std::size_t step, std::string message);
  bool is_measured_as_unstable(std::size_t step);
  bool holds_other_tokens(std::size_t step);
  bool is_near_tie(std::size_t step);
  bool is_routing_flip(std::size_t step, const Observation& seen, double most = INFINITY);
  bool is_large_attention(std::size_t step, Observation seen);
  bool is_outlier_of_norm(std::size_t step, const Observation& seen);

  const PairedRuns& runs_;
  std::span<Pair> pairs_;
  std::span<const std::size_t> batch_;
  const JudgeOptions& options_;
  const Classifier& classifier_;
  History& history_;
  std::vector<Sensitivity>& sensitive_;
  Routing routing_;
  bool has_listed_expert_ = false;
};

}  // namespace numcheck
