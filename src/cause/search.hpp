#pragma once

// From flagged tensors to the one that came first, for both scan and diff.

#include "numcheck/cause.hpp"
#include "src/cause/trace.hpp"

namespace numcheck {

/// Searches one pass, given the flagged tensor that it lists first.
FirstCause find_first_cause(const Trace& trace, std::size_t listed_first);

/// Why `first` is not certain.
Message doubt_about(const Trace& trace, const FirstCause& first);

}  // namespace numcheck
