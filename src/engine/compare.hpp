#pragma once

#include <span>
#include <string>
#include <vector>

#include "numcheck/compute.hpp"
#include "src/engine/views.hpp"
#include "src/kernels/differences.hpp"

namespace numcheck {

/// Two views of one shape, both real or both complex.
struct CompareJob {
  View ref, other;
  CompareOptions options;
};

/// Positions are those of elements in C order.
struct Compared {
  Differences differences;
  std::string ref_error, other_error;

  void merge(const Compared& next) { differences.merge(next.differences); }
  [[nodiscard]] bool failed() const { return !ref_error.empty() || !other_error.empty(); }
};

void carry(auto& wire, Compared& compared) {
  wire(compared.differences, compared.ref_error, compared.other_error);
}

std::vector<Compared> compare(std::span<const CompareJob> jobs, const Compute& compute);

}  // namespace numcheck
