#pragma once

#include "src/diff/by_value/sides.hpp"

namespace numcheck::by_value {

/// The free items whose samples are related, and each other's nearest. An item has several links
/// where the other run holds those values more than once. They come in REF's order.
std::vector<Link> find_likenesses(Sides& sides);

}  // namespace numcheck::by_value
