#pragma once

#include "src/diff/paired_runs.hpp"

namespace numcheck {

/// Where NEW has a stretch of exact zeros and REF has ordinary values: the first one's position.
/// Among many values, a tile that was never written is too small an error to show in any norm.
/// Only the places around the worst element and at the end are read.
std::optional<std::uint64_t> find_unwritten(const PairedRuns& runs, const Pair& pair,
                                            std::size_t place);

}  // namespace numcheck
