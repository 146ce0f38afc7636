#pragma once

#include <string>
#include <vector>

#include "numcheck/diff.hpp"

namespace numcheck {

struct Match {
  /// Positions in the two runs' tensors.
  std::uint32_t ref = 0, other = 0;
  const MapRule* rule = nullptr;
  /// If not, it is compared only because the verdicts of the others depend on it.
  bool selected = true;

  [[nodiscard]] std::size_t on(Side side) const { return side == Side::ref ? ref : other; }
};

struct Pairing {
  /// In the order of the `lead` run, which is the one whose order is better known.
  std::vector<Match> matches;
  Side lead = Side::ref;
  std::vector<std::size_t> only_in_ref, only_in_new;
  bool filtered = false;
  /// The rules with a sharding that match no name.
  std::vector<const MapRule*> idle_shard_rules;
  std::vector<Diagnostic> errors;
  std::vector<Message> notes;
};

/// `mapping` takes the place of the one in `options`. The matches point into it.
Pairing pair_runs(const Run& ref, const Run& other, const DiffOptions& options,
                  const Mapping& mapping);

/// Whether all its tensors are of one batch, or of one rank.
bool has_one(const Run& run, Label Tensor::*label);

/// A name with "/" and "." alike.
std::string canonical(std::string name);

}  // namespace numcheck
