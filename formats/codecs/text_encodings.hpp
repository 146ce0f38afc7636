#pragma once

// Bytes that are stored as text, and are decoded as they are read.

#include <string>

#include "formats/store/bytes.hpp"

namespace numcheck {

ByteRange in_memory(std::string bytes);

ByteRange from_base64(const ByteRange& text);

/// `size` bytes, each stored as the UTF-8 character of its value.
ByteRange from_latin1_text(ByteRange text, std::uint64_t size);

}  // namespace numcheck
