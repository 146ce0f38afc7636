#pragma once

#include "numcheck/mapping.hpp"
#include "src/engine/views.hpp"

namespace numcheck {

/// The two shapes may still differ afterwards. Throws Error if `form` does not fit them.
void rearrange(const Rearrangement& form, View& ref, View& other);

/// `axis` of `shape`, where a negative one counts from the last. Throws Error if there is none.
std::size_t resolve_axis(std::int64_t axis, const Shape& shape);

}  // namespace numcheck
