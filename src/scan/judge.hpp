#pragma once

#include "numcheck/scan.hpp"

namespace numcheck {

std::vector<std::string> globs_of(const std::vector<Allowance>& allowances);

/// Sorts tensors' flaws into findings and allowed ones.
class Judge {
 public:
  Judge(const Run& run, const ScanOptions& options)
      : run_(run), options_(options), allowed_(globs_of(options.allowances)) {}

  [[nodiscard]] TensorCheck check(const Tensor& tensor, const Statistics& statistics) const;

 private:
  const Run& run_;
  const ScanOptions& options_;
  GlobSet allowed_;
};

}  // namespace numcheck
