#pragma once

#include "src/diff/by_value/sides.hpp"

namespace numcheck::by_value {

/// Gives the links of one template and shape the form that most of them show, so that a single
/// tensor in another form is a divergence. Drops those that have no form and no name in common.
void choose_forms(Sides& sides, std::vector<Link>& links);

}  // namespace numcheck::by_value
