#pragma once

#include <span>

#include "formats/catalog/checkpoints/contents.hpp"

namespace numcheck {

/// Demotes those that lack a part, to judge by themselves and by each other. `series` is in order.
void check_completeness(std::span<Candidate> series);

}  // namespace numcheck
