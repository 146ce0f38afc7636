#pragma once

#include <map>
#include <unordered_map>

#include "src/scan/harmless/pass_masks.hpp"
#include "src/scan/harmless/readings.hpp"

namespace numcheck {

/// What the shapes of a whole run show of its caches.
class CacheHistory {
 public:
  explicit CacheHistory(const Run& run);

  /// Whether it has one shape in all of several batches, so that it does not grow.
  [[nodiscard]] bool is_static(const Tensor& cache) const;
  /// Whether its shape differs between batches, so that it was not allocated ahead.
  [[nodiscard]] bool varies(const Tensor& cache) const;
  /// How many tokens the dump shows up to the end of this pass, or 0 if it lacks a batch. The model
  /// may have been given more before the dump began.
  [[nodiscard]] std::uint64_t count_tokens(PassId pass) const;

 private:
  struct Shapes {
    SharedShape first;
    bool is_repeated = false, varies = false;
  };

  std::unordered_map<TensorId, Shapes, KeyHash> shapes_;
  std::map<PassId, std::uint64_t> tokens_;
};

/// Which slots of the caches of one pass hold no token.
class UnusedSlots {
 public:
  UnusedSlots(const Run& run, Pass pass, std::vector<PaddingMask> masks,
              const CacheHistory& history, bool has_encoder);

  /// Empty if the dump does not show it.
  [[nodiscard]] std::vector<Reading> readings_of(const Tensor& cache) const;

 private:
  struct Usage;

  [[nodiscard]] std::optional<Usage> stated_usage(const Tensor& cache, std::size_t axis,
                                                  std::uint64_t appended) const;
  [[nodiscard]] std::optional<Usage> inferred_usage(const Tensor& cache, std::size_t axis) const;
  /// How many tokens it may hold beyond `lengths_`.
  [[nodiscard]] std::uint64_t count_appended(const Tensor& cache, std::size_t axis) const;
  [[nodiscard]] std::optional<Reading> reading_of(const Tensor& cache, std::size_t axis,
                                                  const Usage& usage) const;

  std::vector<PaddingMask> masks_;
  const CacheHistory& history_;
  bool has_encoder_;
  bool is_paged_ = false;
  /// The first and the last slot that this pass writes.
  std::optional<std::pair<std::uint64_t, std::uint64_t>> positions_;
  /// One for each sequence, or one for all.
  std::vector<std::uint64_t> lengths_;
  /// They may leave out this pass's tokens, as flash-attention's cache_seqlens does.
  bool lengths_may_lag_ = false;
  /// The most tokens that a sequence may have in this pass. 0 if no activation shows it.
  std::uint64_t new_tokens_ = 0;
  /// NaN in a slot that is used would have reached the pass's last result.
  bool ends_finite_ = false;
};

}  // namespace numcheck
