#pragma once

#include <cstdint>

#include "formats/store/bytes.hpp"

namespace numcheck {

/// The `size` bytes that the raw deflate stream in `packed` expands to. They are inflated as they
/// are read, in bounded memory, and checked against `crc32` at the end.
ByteRange inflated(ByteRange packed, std::uint64_t size, std::uint32_t crc32);

}  // namespace numcheck
