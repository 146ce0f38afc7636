#pragma once

#include <span>
#include <string>
#include <vector>

#include "numcheck/compute.hpp"
#include "src/engine/outcome.hpp"
#include "src/engine/views.hpp"
#include "src/kernels/differences.hpp"

namespace numcheck {

/// Two views of one shape, both real or both complex.
struct CompareJob {
  View ref, other;
  CompareOptions options;
  /// How many elements both views show as zero, because they are not to be compared.
  std::uint64_t left_out = 0;
};

/// Positions are those of elements in C order. A failure says which side it came from.
std::vector<Outcome<Differences>> compare(std::span<const CompareJob> jobs, const Compute& compute);
Differences compare_or_throw(const CompareJob& job, const Compute& compute);

}  // namespace numcheck
