#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "formats/store/bytes.hpp"

namespace numcheck {

/// Whether a file starts as gzip, zstd, xz, bzip2 or lz4 does.
bool is_compressed(std::string_view head);

class Decoder;

/// Reads a file from its start and decompresses it if need be, to see what it holds. Throws Error
/// if the compressed data is corrupt or ends early.
class Unpacker {
 public:
  Unpacker(ByteRange file, std::string_view head);
  ~Unpacker();

  /// Shorter than `size` only at the end.
  std::string read(std::size_t size);
  void skip(std::uint64_t size);

 private:
  std::string read_stored(std::uint64_t size);

  ByteRange rest_;
  std::unique_ptr<ByteStream> stream_;
  std::unique_ptr<Decoder> decoder_;  ///< Null if the file is not compressed.
  std::string block_;
  std::string_view input_;
  bool between_frames_ = false;
};

}  // namespace numcheck
