#pragma once

#include <string>
#include <vector>

#include "numcheck/diff.hpp"

namespace numcheck {

struct Match {
  std::size_t ref = 0;
  std::size_t other = 0;
  const MapRule* rule = nullptr;
};

struct Pairing {
  /// In REF's order, unless `follows_other`.
  std::vector<Match> matches;
  bool follows_other = false;
  std::vector<std::size_t> only_in_ref, only_in_new;
  bool filtered = false;
  /// The rules with a sharding that match no name.
  std::vector<const MapRule*> idle_shard_rules;
  std::vector<Diagnostic> errors;
  std::vector<Message> notes;
};

Pairing pair_runs(const Run& ref, const Run& other, const DiffOptions& options);

/// A name with "/" and "." alike.
std::string canonical(std::string name);

}  // namespace numcheck
