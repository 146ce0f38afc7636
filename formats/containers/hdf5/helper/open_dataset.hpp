#pragma once

#include <array>
#include <string>
#include <vector>

#include "formats/containers/hdf5/helper/fields.hpp"
#include "formats/containers/hdf5/helper/filters.hpp"
#include "formats/containers/hdf5/protocol.hpp"
#include "src/base/buffer.hpp"

namespace numcheck::hdf5 {

/// Reads boxes of one dataset. Chunks whose filters numcheck knows are fetched raw and decoded
/// here, several times faster than H5Dread, which reads the rest.
class OpenDataset {
 public:
  OpenDataset(hid_t file, const std::string& path);

  /// Leaves the field's values at the start of `memory`, in C order and their stored byte order.
  void read(std::size_t field_number, const Box& box, SharedMemory& memory);

 private:
  struct Filter {
    H5Z_filter_t id;
    std::vector<unsigned> parameters;
  };

  void read_with_library(const Field& field, const Box& box, std::byte* into) const;
  void read_chunks(const Field& field, const Box& box, std::byte* into);
  /// Decodes the chunk at `origin`, into `direct` if that is not null. Returns where it is, or
  /// null if it was never written.
  const std::byte* read_chunk(const Field& field, const Shape& origin, std::byte* direct);

  Handle dataset_;
  Shape shape_;
  Shape chunk_;
  std::vector<Field> fields_;
  std::vector<Filter> filters_;
  bool decodes_chunks_ = false;
  std::array<Buffer, 2> buffers_;
};

}  // namespace numcheck::hdf5
