#pragma once

#include <string>

#include "formats/containers/hdf5/protocol.hpp"
#include "src/base/function_ref.hpp"

namespace numcheck::hdf5 {

using Send = FunctionRef<void(const Reply&)>;

/// Reports every dataset in the file once, however many links reach it.
void walk_file(const std::string& path, Send send);

}  // namespace numcheck::hdf5
