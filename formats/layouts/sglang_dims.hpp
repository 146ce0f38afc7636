#pragma once

#include <string_view>

#include "numcheck/tensor.hpp"

namespace numcheck {

/// Reads SGLang's description of a tensor's axes, as in "t h[tp]". Unknown unless it is split in
/// exactly one way.
Sharding parse_sglang_dims(std::string_view dims);

}  // namespace numcheck
