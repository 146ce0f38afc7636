#pragma once

#include <optional>
#include <vector>

#include "src/diff/evidence.hpp"

namespace numcheck {

/// Turns the run of many ranks, where the other has one, into the whole that those ranks make.
class Shards {
 public:
  /// Leaves one tensor for each name in that run, so that it can be paired.
  Shards(DiffReport& report, const DiffOptions& options, const JobMaker& jobs);

  [[nodiscard]] bool are_joined() const { return many_ != nullptr; }

  /// Puts the whole in the place of each paired tensor. Drops the pairs for which it cannot.
  void assemble(Pairing& pairing, const Compute& compute);

  [[nodiscard]] std::optional<Assembled> assembled(const Match& match) const;
  /// The ranks whose shards stand out in a pair that diverged.
  [[nodiscard]] Ranks blame(const Match& match, const Pair& pair) const;

 private:
  struct Set {
    std::vector<Tensor> shards;  ///< By rank.
    std::optional<Assembled> assembled;
    /// Of replicas: how each differs from the other run's tensor.
    std::vector<Differences> differences;
  };
  class Assembler;

  void note_what_is_absent(const Pairing& pairing, std::vector<std::string>& faults) const;
  /// The tensor of the run that has one rank.
  [[nodiscard]] const Tensor& facing(const Match& match) const;
  /// The comparison that `match` would be with `standing_in` on the side of the many.
  [[nodiscard]] CompareJob job_with(const Match& match, const Tensor& standing_in) const;
  [[nodiscard]] std::vector<Differences> compare_by_shard(const Match& match, const Set& set) const;
  [[nodiscard]] Ranks blame_terms(const Match& match, const Set& set, const Pair& pair) const;

  DiffReport& report_;
  const DiffOptions& options_;
  const JobMaker& jobs_;
  /// Null if the runs are compared rank by rank.
  Run* many_ = nullptr;
  Side side_ = Side::other;
  std::vector<Set> sets_;  ///< One for each of its tensors.
};

}  // namespace numcheck
