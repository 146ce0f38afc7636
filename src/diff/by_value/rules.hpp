#pragma once

#include "src/diff/by_value/sides.hpp"

namespace numcheck::by_value {

/// Adds the rules that make exactly these pairs, and the templates that describe them. A link
/// without a form gets a rule that leaves it unpaired.
void write_rules(const Sides& sides, const std::vector<Link>& links, std::vector<MapRule>& rules,
                 std::vector<NameTemplate>& templates);

}  // namespace numcheck::by_value
