#pragma once

#include <cstdint>
#include <string>

#include <hdf5.h>

#include "formats/containers/hdf5/protocol.hpp"

namespace numcheck::hdf5 {

/// Where the walk found an object.
struct Place {
  std::string path;
  std::uint64_t group = 0;
  bool in_written_order = false;
  std::uint64_t header_address = 0;
  bool linked = false;  ///< In another file, by an external link.
};

/// Reports each field of a dataset as a tensor, an error or skipped.
/// `unbacked_left` is how many more bytes that were never written its file may declare.
void describe_dataset(hid_t dataset, const Place& place, std::uint64_t& unbacked_left, Send send);

}  // namespace numcheck::hdf5
