#pragma once

#include <optional>
#include <string>
#include <vector>

#include "numcheck/scan.hpp"

namespace numcheck {

/// A run with its results. A tensor that could not be read has Tensor::error set, and stays in
/// place so that nothing is concluded from its absence.
struct Trace {
  const Run& run;
  const std::vector<TensorCheck>& checks;
  const Groups& frames;

  [[nodiscard]] CheckedTensor result(std::size_t i) const {
    return {checks[i], *run.tensors[i].statistics};
  }
};

struct Answer {
  Culprit culprit;
  bool certain = false;
};

/// Picks one rank's first abnormal tensor, given the first that it lists, and says how it came
/// about.
Answer find_culprit(const Trace& trace, std::size_t first);

/// The same tensor in the batches leading up to it.
std::vector<std::size_t> find_history(const Trace& trace, std::size_t culprit);

/// Why a culprit is uncertain although the run's order is trusted.
Message doubt_about(const Trace& trace, const Culprit& culprit);

/// A warning if the culprit seems to be a later call of its layer, written over an earlier one.
std::optional<std::string> overwrite_warning(const Trace& trace, const Culprit& culprit);

}  // namespace numcheck
