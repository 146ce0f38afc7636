#pragma once

#include <map>
#include <optional>
#include <string>

#include "numcheck/run.hpp"
#include "src/classify/padding.hpp"
#include "src/engine/compare.hpp"
#include "src/engine/rewritten_views.hpp"

namespace numcheck {

/// Takes `rows` out of a comparison, as with_rows_zeroed finds them.
void leave_out(CompareJob& job, const std::shared_ptr<const RowSet>& rows, const Shape& strides);

/// The tokens that only fill a batch up. Kernels leave different values there, and all are right.
class Padding {
 public:
  /// Takes the masks of `run` that have this name, or the usual one if it is empty.
  void add_masks(const Run& run, const std::string& name);
  [[nodiscard]] bool has_mask() const { return has_mask_; }

  /// Leaves the padded rows out of `job`, which compares `tensor`.
  void apply(const Tensor& tensor, CompareJob& job) const;
  /// The first mask that marks any padding; empty if none does.
  [[nodiscard]] Name first_mask() const { return first_mask_; }

 private:
  std::map<PassId, std::vector<PaddingMask>> masks_;
  Name first_mask_;
  bool has_mask_ = false;
  bool has_encoder_ = false;
};

}  // namespace numcheck
