#pragma once

#include <cstdint>
#include <memory>

#include "formats/containers/zarr/chunks.hpp"

namespace numcheck::zarr {

/// The array's values, with the fill value in the `absent` chunks. Throws Error above a limit.
std::shared_ptr<const Source> array_source(Chunks chunks, std::uint64_t absent);

/// What `array_source` was told. It is 0 for a tensor of any other kind.
std::uint64_t absent_chunks(const Tensor& tensor);

}  // namespace numcheck::zarr
