#pragma once

#include "src/diff/evidence.hpp"

namespace numcheck {

struct FiguresOf {
  const Tensor& tensor;
  const Figures& figures;
};

/// Compares what two sets of figures have in common. That bounds the values' difference from
/// below only. Returns false if they have nothing in common.
bool read_figures(FiguresOf ref, FiguresOf other, const CompareOptions& options,
                  PairEvidence& evidence);

}  // namespace numcheck
