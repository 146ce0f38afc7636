#pragma once

#include <string>

namespace numcheck {

std::string host_name();

/// The cores that this process may use, by its affinity mask and its cgroup's quota.
int default_threads();

}  // namespace numcheck
