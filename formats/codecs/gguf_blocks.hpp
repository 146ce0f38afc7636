#pragma once

#include <cstdint>
#include <memory>
#include <string_view>

#include "formats/store/bytes.hpp"

namespace numcheck::gguf {

/// A quantized type: blocks of `values` values in `bytes` bytes.
struct BlockType {
  std::uint32_t id;
  std::string_view name;
  std::size_t values = 0;
  std::size_t bytes = 0;
  /// Null for a type that is only named in errors.
  void (*decode)(const std::uint8_t* block, float* values) = nullptr;
};

/// Null if `id` is not known.
const BlockType* find_block_type(std::uint32_t id);

/// The values as f32. Throws Error if they do not fit `range`.
std::shared_ptr<const Source> decoded_source(const ByteRange& range, const Shape& shape,
                                             const BlockType& type);

}  // namespace numcheck::gguf
