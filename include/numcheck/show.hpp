#pragma once

#include <optional>
#include <string>
#include <vector>

#include "numcheck/mapping.hpp"
#include "numcheck/scan.hpp"
#include "numcheck/tensor_summary.hpp"

namespace numcheck {

struct ShowOptions {
  /// A name or a glob. Empty for any.
  std::string name;
  Label call;
  std::optional<Slice> slice;
};

struct ShowReport {
  /// Of the tensors that answer to the name.
  ScanReport scan;
  /// The one that is shown: the first abnormal one, or else the first.
  std::optional<std::size_t> tensor;
  /// Absent where only statistics were recorded.
  std::optional<TensorSummary> summary;
  Box box;
  std::vector<Number> values;
};

ShowReport show(Run run, const ShowOptions& options, const Compute& compute);

}  // namespace numcheck
