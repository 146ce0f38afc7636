#pragma once

#include <cstdint>
#include <memory>

#include "formats/store/bytes.hpp"
#include "numcheck/shape.hpp"
#include "numcheck/source.hpp"

namespace numcheck {

/// How one element is stored.
struct Element {
  std::uint8_t size = 1;
  /// The length of the runs of bytes to reverse; 0 if they are in native order.
  std::uint8_t swap = 0;
};

Element element_of(DType type, bool big_endian = false);

void swap_bytes(std::byte* values, std::size_t bytes, std::size_t unit);

/// An array that starts at the start of `range`, with `strides` in bytes. Throws Error if it
/// reaches past the end.
Location strided_array(const ByteRange& range, const Shape& shape, Shape strides, Element element);

/// The same, in C order without gaps.
Location dense_array(const ByteRange& range, const Shape& shape, Element element);

}  // namespace numcheck
