#pragma once

// Dumps that lie on the disks of several hosts.

#include "numcheck/cluster.hpp"
#include "numcheck/run.hpp"
#include "src/engine/measure.hpp"

namespace numcheck {

bool all_see_the_same(const Run& run, Cluster& cluster);

/// Each process helps to measure the files that it sees. The first gets one run of them all, whose
/// tensors carry their statistics, and the others an empty one.
Run gather_hosts(Run own, const MeasureOptions& options, const Compute& compute);

}  // namespace numcheck
