#pragma once

// Newer encodings of what libhdf5 1.10 can express. These throw Error for anything else.

#include <string>
#include <string_view>

namespace numcheck::hdf5 {

/// The same datatype, of the same length, in version 3 or below.
std::string downgrade_datatype(std::string_view datatype);

/// The mappings of a virtual dataset, as they lie in the global heap, in version 0.
std::string downgrade_mappings(std::string_view mappings);

}  // namespace numcheck::hdf5
