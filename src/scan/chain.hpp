#pragma once

// A trace of operators marks the chain that did harm, which then needs no search.

#include "src/scan/origin.hpp"

namespace numcheck {

/// Whether the run marks the start of a chain.
bool has_chain(const Run& run);

/// Absent unless a chain starts in a tensor that was read, and is not allowed.
std::optional<Origin> find_traced_origin(const ScanReport& report);

/// Gives the culprit the operators that its values went on to, if the dump names its own.
void add_later_links(ScanReport& report);

}  // namespace numcheck
