#pragma once

#include "src/diff/rule/judge_options.hpp"

namespace numcheck {

/// Says what kind of tensor each of one rank's pairs is, and in what precision it was made.
class Classifier {
 public:
  Classifier(const PairedRuns& runs, const JudgeOptions& options)
      : runs_(runs), options_(options) {}

  /// `pair` is the one at `place`, a part of it, or its like in a second run. It must have an
  /// error.
  [[nodiscard]] Observation classify(const Pair& pair, std::size_t place) const;
  /// Takes each pair in order, once it is classified.
  void pass(const Pair& pair);

  /// Observation::given for the last of `so_far`, which lists a batch's pairs with inputs first.
  [[nodiscard]] std::optional<Measures> error_given(std::span<const Pair> pairs,
                                                    std::span<const std::size_t> so_far) const;

 private:
  [[nodiscard]] Precision computed_in(const Pair& pair) const;

  const PairedRuns& runs_;
  const JudgeOptions& options_;
  bool saw_narrow_ = false;
};

}  // namespace numcheck
