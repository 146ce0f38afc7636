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
  /// The pairs that are `known` need no check.
  [[nodiscard]] PairingHint checked_hint(const Pairing& by_name, const Pairing& known) const;
  [[nodiscard]] std::size_t more_by_value(const Pairing& by_name) const;
  /// False if there were none to join.
  bool join_batches();
  Pairing align(Pairing by_name);

  DiffReport& report_;
  const DiffOptions& options_;
  int threads_;
  bool can_search_ = false;
  JoinedSteps steps_;
};

}  // namespace numcheck
