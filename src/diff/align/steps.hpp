#pragma once

#include <optional>
#include <vector>

#include "numcheck/mapping.hpp"
#include "numcheck/run.hpp"

namespace numcheck {

/// How decoding steps were made into one sequence.
struct JoinedSteps {
  Side side = Side::none;  ///< Of the run that had many batches; none if nothing was joined.
  std::size_t count = 0;
  /// For each tensor of that run, the axis. Absent if one step's tensor stands for all.
  std::vector<std::optional<std::size_t>> axes;
};

/// Whether one run has many batches and the other one, both on one rank and with values.
bool could_be_steps(const Run& ref, const Run& other);

/// Leaves one tensor for each name and call in the run that has many batches. The axis is that of a
/// rule, or else the one that the shapes show.
JoinedSteps join_steps(Run& ref, Run& other, const Mapping& mapping);

}  // namespace numcheck
