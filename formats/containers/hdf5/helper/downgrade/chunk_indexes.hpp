#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "formats/store/file.hpp"

namespace numcheck::hdf5 {

/// Version 5 of the chunked layout gives a filtered chunk's size in 8 bytes, and version 4 in as
/// few as its unfiltered size suggests. This narrows the entries of an index as they are read.
class ChunkIndexes {
 public:
  explicit ChunkIndexes(const File& file) : file_(file) {}

  /// Takes on the index of a layout message. Throws Error for the kinds that it cannot narrow.
  void add(std::string_view layout);
  /// Changes the block that was read at `address`, if it is a part of one of them.
  void narrow(std::uint64_t address, std::string& block) const;
  [[nodiscard]] bool empty() const { return indexes_.empty(); }

 private:
  struct Index {
    std::size_t size_width = 0;
    /// Those of an extensible array.
    std::size_t first_entries = 0, offset_width = 0;
    /// A large fixed array keeps its entries in pages, which have no signature.
    std::uint64_t pages_end = 0;
  };

  void add_fixed_array(std::uint64_t address, Index index);
  void add_extensible_array(std::uint64_t address, Index index);

  const File& file_;
  /// By the address of their header, and of their first page.
  std::map<std::uint64_t, Index> indexes_, paged_;
};

}  // namespace numcheck::hdf5
