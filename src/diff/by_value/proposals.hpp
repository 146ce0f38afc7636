#pragma once

#include <vector>

#include "numcheck/mapping.hpp"

namespace numcheck::by_value {

struct Proposal {
  Rearrangement steps;
  bool splits_ref = false;
};

/// What ports do to a tensor, as far as it could turn one of these shapes into the other: they move
/// axes, interleave heads, fuse projections, keep the last token and pad prompts into a batch.
std::vector<Proposal> propose_forms(const Shape& ref, const Shape& other);

}  // namespace numcheck::by_value
