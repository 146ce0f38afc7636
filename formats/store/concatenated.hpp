#pragma once

#include <vector>

#include "formats/store/bytes.hpp"

namespace numcheck {

/// Ranges of the same Bytes, as if they lay end to end. There must be at least one.
ByteRange concatenated(std::vector<ByteRange> parts);

}  // namespace numcheck
