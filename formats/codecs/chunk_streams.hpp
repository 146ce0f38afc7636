#pragma once

// Chunks that are decoded as they are read, in bounded memory.

#include <optional>
#include <span>
#include <string>

#include "formats/codecs/chunk_codecs.hpp"

namespace numcheck {

/// The `size` bytes that `packed` decodes to. Absent if these codecs need the chunk whole.
std::optional<ByteRange> streamed_chunk(ByteRange packed, std::span<const ChunkCodec> codecs,
                                        std::uint64_t size);

/// For a zstd frame that may not say its size. Throws Error if that is above `limit`.
std::string expand_zstd(const ByteRange& packed, std::uint64_t limit);

}  // namespace numcheck
