#pragma once

#include "src/diff/align/pairing.hpp"
#include "src/diff/align/steps.hpp"

namespace numcheck {

/// Pairs the report's runs as the options say, by name, by order or by value.
class PairFinder {
 public:
  PairFinder(DiffReport& report, const DiffOptions& options, int threads)
      : report_(report), options_(options), threads_(threads) {}

  /// Leaves the mapping, its templates and any hint in the report, and may join its runs' batches.
  /// Values are searched only where each tensor `is_whole`, and not one shard of many.
  Pairing run(bool is_whole);

  /// Says what `pair` rests on, and how it was rearranged.
  void describe(const Match& match, Pair& pair) const;

 private:
  [[nodiscard]] Pairing pair_by(const Mapping& mapping) const;
  [[nodiscard]] PairingHint checked_hint(const Pairing& by_name) const;
  [[nodiscard]] bool is_worth_a_search(const Pairing& by_name) const;
  [[nodiscard]] std::size_t more_by_value(const Pairing& by_name) const;
  void join_batches();

  DiffReport& report_;
  const DiffOptions& options_;
  int threads_;
  JoinedSteps steps_;
};

}  // namespace numcheck
