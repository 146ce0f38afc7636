#pragma once

#include "numcheck/diff.hpp"
#include "numcheck/selection.hpp"
#include "src/engine/compare.hpp"

namespace numcheck {

/// Turns two paired tensors into a comparison, as the map and the options say.
class JobMaker {
 public:
  explicit JobMaker(const DiffOptions& options)
      : options_(options), tolerated_(options.tolerance_globs) {}

  /// The two sides' shapes may still differ. Throws Error if the rule does not fit.
  [[nodiscard]] CompareJob make(const Tensor& ref, const Tensor& other, const MapRule* rule) const;

 private:
  const DiffOptions& options_;
  GlobSet tolerated_;
};

bool can_be_compared(const CompareJob& job);

}  // namespace numcheck
