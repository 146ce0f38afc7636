#pragma once

// The msgpack extensions that flax.serialization writes.

#include <string>
#include <string_view>

#include "formats/containers/container.hpp"

namespace numcheck::flax {

struct Array {
  Shape shape;
  /// As NumPy names it.
  std::string dtype;
  ByteRange values;
};

/// `payload` is the extension's bytes after its type, and `range` is where they lie. Throws Error.
Array read_extension(int type, std::string_view payload, const ByteRange& range);

/// Adds it as an entry, or as skipped if it holds strings or dates.
void add_array(const std::string& key, const Array& array, Listing& listing);

}  // namespace numcheck::flax
