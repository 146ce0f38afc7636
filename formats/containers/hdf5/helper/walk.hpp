#pragma once

#include <string>

#include "formats/containers/hdf5/protocol.hpp"

namespace numcheck::hdf5 {

/// Reports every dataset in the file once, however many links reach it.
void walk_file(const Image& image, Send send);

}  // namespace numcheck::hdf5
