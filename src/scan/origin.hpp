#pragma once

#include <map>
#include <span>

#include "numcheck/scan.hpp"
#include "src/cause/trace.hpp"

namespace numcheck {

struct Origin {
  struct Part {
    RankSummary::State state;
    std::size_t first_abnormal;
  };
  FirstCause first;
  /// For each rank that has an abnormal tensor.
  std::map<Label, Part> parts;
};

/// Finds where the bad value was made, among all the ranks. There must be one.
Origin find_origin(const Trace& trace, std::span<const TensorCheck> checks);

}  // namespace numcheck
