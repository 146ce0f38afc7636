#pragma once

#include "src/diff/align/pairing.hpp"

namespace numcheck {

struct Alignment {
  /// With those of the options, they make the pairs that were found.
  std::vector<MapRule> rules;
  std::vector<NameTemplate> templates;
  std::vector<Message> notes;
  /// How many of the pairs that were found are alike.
  std::size_t related = 0;
};

/// Pairs by their values the tensors that `by_name` leaves over, and finds the form of those whose
/// shapes differ. It reads only samples.
Alignment align_by_value(const Run& ref, const Run& other, const Pairing& by_name,
                         const DiffOptions& options, int threads);

}  // namespace numcheck
