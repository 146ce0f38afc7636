#pragma once

#include <map>
#include <unordered_map>

#include "src/scan/harmless/caches.hpp"
#include "src/scan/harmless/padded_rows.hpp"

namespace numcheck {

/// Moves the findings among `flaws` to the allowed.
void excuse(TensorCheck& check, FlawSet flaws, Harmless why);

/// What an earlier scan of a growing dump excused, by a hash of each tensor and its pass.
using ExcusedBefore = std::unordered_map<std::size_t, std::pair<FlawSet, Harmless>>;

/// Allows NaN and Inf in padded rows and in a cache's unused slots. It reads nothing in a batch
/// without a finding.
class UnusedValues {
 public:
  /// `before` may be null.
  UnusedValues(ScanReport& report, const ScanOptions& options, const Compute& compute,
               ExcusedBefore* before)
      : report_(report), options_(options), compute_(compute), before_(before) {}

  /// Whether the names in its pass leave it possible. Nothing need have been measured.
  [[nodiscard]] bool might_excuse(std::size_t tensor) const;
  /// Whether a mask that is yet to be written might.
  [[nodiscard]] ScanReport::Pending awaits_mask(std::size_t tensor) const;

  /// From one position in Run::tensors up to another. They must be whole batches, and measured.
  void excuse_between(std::size_t begin, std::size_t end);

  /// Makes its first bad positions those of real tokens. Returns whether it is known to have any.
  /// It needs only what excuse_between found, so the rest of its batch may have been dropped.
  bool point_at_real_token(std::size_t tensor);

 private:
  [[nodiscard]] std::vector<std::size_t> members_of(PassId pass) const;
  [[nodiscard]] bool has_mask(PassId pass) const;
  [[nodiscard]] std::size_t key_of(std::size_t tensor, std::size_t pass_hash) const;
  bool recall(std::size_t tensor, std::size_t pass_hash);
  std::vector<PaddingMask> masks_of(Pass pass);
  /// Those of `wanted` that some reading fits.
  std::vector<Doubted> find_readings(Pass pass, Pass wanted);

  ScanReport& report_;
  const ScanOptions& options_;
  const Compute& compute_;
  ExcusedBefore* before_;
  /// The likeliest reading of each tensor that is still abnormal, unless that is doubtful.
  std::unordered_map<std::size_t, Reading> readings_;
  /// These are found when they are first needed.
  std::optional<bool> has_encoder_;
  std::optional<CacheHistory> history_;
  std::map<Label, std::vector<PaddingMask>> masks_of_every_batch_;
};

}  // namespace numcheck
