#pragma once

#include <memory>
#include <optional>
#include <string>

#include "formats/containers/zarr/metadata.hpp"
#include "formats/store/key_value.hpp"

namespace numcheck::zarr {

/// Finds an array's chunks in a store, by their positions in the grid of all its chunks.
class Chunks {
 public:
  struct Census {
    std::uint64_t absent = 0;
    /// Keys below the array that are named as chunks, but as none of its own.
    std::uint64_t strays = 0;
  };

  /// The array's keys start with `prefix`.
  Chunks(std::shared_ptr<const KeyValueStore> store, std::string prefix, ArrayMetadata array);

  [[nodiscard]] const ArrayMetadata& array() const { return array_; }
  [[nodiscard]] std::uint64_t count() const { return element_count(grid_); }
  /// The key of the chunk or of its shard, less the prefix.
  [[nodiscard]] std::string key_of(const Shape& position) const;
  /// Its encoded bytes. Absent if it was not written.
  [[nodiscard]] std::optional<ByteRange> find(const Shape& position) const;
  /// Also checks the index of each shard, which `find` then trusts. Throws Error.
  [[nodiscard]] Census take_census() const;

 private:
  [[nodiscard]] std::optional<Shape> first_chunk_at(std::string_view key) const;
  [[nodiscard]] ByteRange index_of(const ByteRange& shard) const;
  [[nodiscard]] std::uint64_t count_in_shard(const std::string& key, const Shape& first) const;

  std::shared_ptr<const KeyValueStore> store_;
  std::string prefix_;
  ArrayMetadata array_;
  Shape grid_;
};

}  // namespace numcheck::zarr
