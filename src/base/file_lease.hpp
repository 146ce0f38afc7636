#pragma once

#include <optional>
#include <string>

namespace numcheck {

/// Whether some process has the file open or mapped for writing. Only its owner can ask, and not on
/// every file system.
std::optional<bool> has_writer(const std::string& path);

}  // namespace numcheck
