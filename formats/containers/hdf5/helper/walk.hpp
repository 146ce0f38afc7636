#pragma once

#include <string>

#include "formats/containers/hdf5/protocol.hpp"
#include "src/base/function_ref.hpp"

namespace numcheck::hdf5 {

using Reply = FunctionRef<void(const Message&)>;

/// Reports every dataset in the file once, however many links reach it.
void walk_file(const std::string& path, Reply reply);

}  // namespace numcheck::hdf5
