#include "numcheck/error.hpp"
#include "src/gpu/slot.hpp"

namespace numcheck::gpu {

const bool kHasCuda = false;

Slots make_cuda_slots(int /*device*/, std::size_t /*count*/, std::size_t /*bytes*/) {
  throw Error(Remedy::build_with_cuda, "this build has no CUDA");
}

}  // namespace numcheck::gpu
