#include "formats/containers/hdf5/version.hpp"

#include <H5public.h>
#include <fmt/format.h>

namespace numcheck::hdf5 {

std::string describe_library() {
  return fmt::format("libhdf5 {}.{}.{} with gzip, shuffle, lzf, zstd, lz4, blosc and plugins",
                     H5_VERS_MAJOR, H5_VERS_MINOR, H5_VERS_RELEASE);
}

}  // namespace numcheck::hdf5
