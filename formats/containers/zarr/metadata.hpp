#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "formats/codecs/chunk_codecs.hpp"
#include "formats/containers/container.hpp"
#include "formats/store/strided.hpp"

namespace numcheck::zarr {

/// How one value of the store holds many chunks.
struct Shard {
  /// How many lie along each axis.
  Shape chunks;
  /// The order of the index's entries.
  AxisOrder order;
  bool index_at_start = false;
  bool index_has_checksum = false;
};

/// An array of either version of Zarr. All of it is in the array's own axes.
struct ArrayMetadata {
  Shape shape, chunk_shape;
  /// How a chunk's values lie.
  AxisOrder order;
  Element element;
  /// One element, in native byte order.
  std::string fill;
  /// In the order of writing.
  std::vector<ChunkCodec> codecs;
  std::optional<Shard> shard;
  char separator = '.';
  bool keys_start_with_c = false;
};

/// One of the JSON files that describe an array or a group.
struct Document {
  bool is_array = false;
  /// An array's type and shape, or why it cannot be read.
  Entry entry;
  /// Absent with an error, and for an array of text or dates.
  std::optional<ArrayMetadata> array;
  bool has_attributes = false;
  /// The numbers of each attribute that has a NaN or an Inf among them.
  std::vector<std::pair<std::string, std::vector<double>>> bad_attributes;
  /// The keys of the arrays' documents that a group's consolidated metadata repeats.
  std::vector<std::string> consolidated;
};

/// `name` is the last part of its key. Throws Error if it is not what that name promises.
Document read_document(std::string_view name, const ByteRange& bytes);

}  // namespace numcheck::zarr
