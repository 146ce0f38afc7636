#pragma once

#include <string>

namespace numcheck {

/// Whether there is a file at `path` that its name or its contents show to hold tensors.
bool is_tensor_file(const std::string& path);

}  // namespace numcheck
