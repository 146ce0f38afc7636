#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "formats/store/bytes.hpp"

namespace numcheck {

/// An entry of a zip file's central directory.
struct ZipMember {
  std::string name;
  std::uint64_t header_offset = 0;
  std::uint64_t packed_size = 0;
  std::uint64_t size = 0;
  std::uint32_t crc32 = 0;
  std::uint16_t method = 0;
  bool encrypted = false;
};

bool looks_like_zip(std::string_view head);

/// The members of the zip file in `archive`, in the order in which they were written.
std::vector<ZipMember> read_zip_directory(const ByteRange& archive);

/// A member's contents, inflated if need be.
ByteRange open_zip_member(const ByteRange& archive, const ZipMember& member);

}  // namespace numcheck
