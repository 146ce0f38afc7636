#pragma once

#include <string>

namespace numcheck {

/// A file that someone typed, with "\n" for line endings and no byte order mark. Throws Error.
std::string read_text_file(const std::string& path);

}  // namespace numcheck
