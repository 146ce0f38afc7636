#pragma once

#include "numcheck/diff.hpp"
#include "numcheck/selection.hpp"
#include "src/diff/align/padding.hpp"
#include "src/diff/align/scales.hpp"

namespace numcheck {

/// Turns two paired tensors into a comparison, as the map and the options say.
class JobMaker {
 public:
  explicit JobMaker(const DiffOptions& options)
      : options_(options), tolerated_(options.tolerance_globs) {}

  /// Lets the jobs apply the runs' scales and leave out their padding.
  void find_scales_and_padding(const Run& ref, const Run& other, Pairing& pairing);
  [[nodiscard]] Name mask() const {
    return (ref_padding_.has_mask() ? ref_padding_ : other_padding_).first_mask();
  }

  /// The two sides' shapes may still differ. Throws Error if the rule does not fit.
  [[nodiscard]] CompareJob make(const Tensor& ref, const Tensor& other, const MapRule* rule) const;

 private:
  const DiffOptions& options_;
  GlobSet tolerated_;
  Scales ref_scales_, other_scales_;
  Padding ref_padding_, other_padding_;
};

bool can_be_compared(const CompareJob& job);

}  // namespace numcheck
