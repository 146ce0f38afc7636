#pragma once

#include <string>

namespace numcheck {

/// A file that someone typed, with "\n" for line endings and no byte order mark. Throws Error.
std::string read_text_file(const std::string& path);

/// Throws Error for a TOML key of so many parts that its tables would overflow the parser's stack.
void require_shallow_keys(const std::string& toml);

}  // namespace numcheck
