#pragma once

// The codecs that turn a chunk's bytes into other bytes, as numcodecs and Zarr define them.

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "formats/store/bytes.hpp"
#include "src/base/buffer.hpp"

namespace numcheck {

struct ChunkCodec {
  enum class Kind : std::uint8_t { blosc, crc32c, gzip, lz4, shuffle, zlib, zstd };

  Kind kind;
  /// For shuffle.
  std::uint64_t element_size = 0;
};

std::optional<ChunkCodec::Kind> parse_chunk_codec(std::string_view name);

/// The error for bytes that the codec did not write, or not all of.
Error undecodable(ChunkCodec::Kind kind);
/// Throws Error unless a chunk has the size that its array says.
void check_chunk_size(std::uint64_t size, std::uint64_t expected);

/// `range` less the CRC-32C at its end. Throws Error if that does not match.
ByteRange without_crc32c(ByteRange range);

/// Decodes chunks whole, into memory that it uses again.
class ChunkDecoder {
 public:
  /// Undoes `codecs`, which are in the order of writing. The `size` bytes that result are valid
  /// until the next call. Throws Error.
  ByteRange decode(ByteRange packed, std::span<const ChunkCodec> codecs, std::uint64_t size);

 private:
  Buffer result_, spare_;
};

}  // namespace numcheck
