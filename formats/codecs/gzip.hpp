#pragma once

#include <string>
#include <string_view>

#include "formats/store/bytes.hpp"

namespace numcheck {

bool looks_like_gzip(std::string_view head);

/// Up to `size` of the first bytes that a gzip file holds; fewer if it is short or corrupt.
std::string gzip_head(const ByteRange& file, std::size_t size);

/// What the members of a gzip file expand to, end to end. This inflates all of it once, to learn
/// its size and check its CRCs. The bytes are inflated again as they are read, in bounded memory.
ByteRange gunzipped(const ByteRange& file);

}  // namespace numcheck
