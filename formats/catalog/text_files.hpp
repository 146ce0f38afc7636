#pragma once

#include <string>
#include <vector>

#include "formats/dump/dump.hpp"

namespace numcheck {

/// Decides what the text files are, now that the rest of the dump is known. Beside binary tensors,
/// most tables are times, labels or data, and are skipped. `named` are the paths that the user
/// gave.
void settle_text_files(Dump& dump, const std::vector<std::string>& named);

}  // namespace numcheck
