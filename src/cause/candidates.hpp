#pragma once

// Which flagged tensor ran first, where the order of the dump leaves that open.

#include "src/cause/trace.hpp"

namespace numcheck {

/// The flagged tensors of a pass that could be its first, in the order in which they are listed.
std::vector<std::size_t> find_candidates(const Trace& trace, std::size_t listed_first);

std::size_t likeliest_first(const Trace& trace, const std::vector<std::size_t>& candidates);

}  // namespace numcheck
