#pragma once

#include <map>

#include "src/scan/culprit.hpp"

namespace numcheck {

struct Origin {
  struct Part {
    RankSummary::State state;
    std::size_t first_abnormal;
  };
  Answer answer;
  /// For each rank that has an abnormal tensor.
  std::map<Label, Part> parts;
};

/// Finds where the bad value was made, among all the ranks. There must be one.
Origin find_origin(const Trace& trace);

}  // namespace numcheck
