#pragma once

#include "src/diff/evidence.hpp"

namespace numcheck {

struct TensorStatistics {
  const Tensor& tensor;
  const Statistics& statistics;
};

/// Compares what two sets of statistics have in common. That bounds the values' difference from
/// below only. Returns false if they have nothing in common.
bool compare_statistics(TensorStatistics ref, TensorStatistics other, const CompareOptions& options,
                        PairEvidence& evidence);

}  // namespace numcheck
