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
  /// How many tokens the model has been given up to the end of this pass. 0 unless the dump begins
  /// with the prompt and has every batch since.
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

  [[nodiscard]] std::optional<Usage> stated_usage(const Tensor& cache, std::size_t axis) const;
  [[nodiscard]] std::optional<Usage> inferred_usage(const Tensor& cache, std::size_t axis) const;

  std::vector<PaddingMask> masks_;
  const CacheHistory& history_;
  bool has_encoder_;
  bool is_paged_ = false;
  /// The first and the last slot that this pass writes.
  std::optional<std::pair<std::uint64_t, std::uint64_t>> positions_;
  /// One for each sequence, or one for all.
  std::vector<std::uint64_t> lengths_;
  /// NaN in a slot that is used would have reached the pass's last result.
  bool ends_finite_ = false;
};

}  // namespace numcheck
