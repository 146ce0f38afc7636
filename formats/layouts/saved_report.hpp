#pragma once

#include <string>

#include "formats/dump/dump.hpp"

namespace numcheck {

/// If `path` is the JSON report of a scan, fills in `dump` with its tensors' statistics,
/// named and in order, and returns true. Inside a folder such a file is never read.
bool read_saved_report(const std::string& path, Dump& dump);

}  // namespace numcheck
