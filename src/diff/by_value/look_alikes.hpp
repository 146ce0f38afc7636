#pragma once

#include "src/diff/by_value/templates.hpp"

namespace numcheck::by_value {

/// A real error shows in what is computed next. A pair that differs while the pairs after it agree
/// holds two different things that look alike, such as a product before and after its bias.
///
/// Returns those among `links`, which are in REF's order. `precision` is the coarsest that the runs
/// are known to use.
std::vector<Link> find_look_alikes(Sides& sides, std::vector<Link>& links,
                                   const std::vector<Link>& likenesses, Precision precision);

}  // namespace numcheck::by_value
