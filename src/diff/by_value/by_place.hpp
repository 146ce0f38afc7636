#pragma once

// Pairs for tensors that a bug has ruined, and that no template reaches.

#include "src/diff/by_value/templates.hpp"

namespace numcheck::by_value {

/// Where the error leaps and never returns, the first unpaired result of REF around there gets the
/// tensor of its size that NEW has in the same place. `links` are measured and in REF's order.
std::optional<Link> link_at_break(Sides& sides, const std::vector<Link>& links,
                                  const std::vector<Link>& likenesses, const Banned& banned);

/// Results of a width that nothing else has, and single numbers and integers at the end of both
/// runs, each with the last unpaired tensor of its shape.
std::vector<Link> link_remaining_results(Sides& sides, const std::vector<Link>& links,
                                         const std::vector<Link>& likenesses);

/// Weights that are each the only unpaired one of their size and block.
std::vector<Link> link_remaining_weights(Sides& sides, const std::vector<Link>& links);

}  // namespace numcheck::by_value
