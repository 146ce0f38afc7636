#pragma once

#include <string>

namespace numcheck::hdf5 {

/// The version of libhdf5, and the filters that need no plugin.
std::string describe_library();

}  // namespace numcheck::hdf5
