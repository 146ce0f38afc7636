#pragma once

#include <cuda_runtime_api.h>

#include "src/gpu/slot.hpp"

namespace numcheck::gpu {

/// `batch` is device memory.
cudaError_t start_kernel(const Launch& launch, std::byte* batch, cudaStream_t stream);

}  // namespace numcheck::gpu
