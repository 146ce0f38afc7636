#include <algorithm>

#include <fmt/format.h>

#include "numcheck/compute.hpp"
#include "src/gpu/slot.hpp"

namespace numcheck {

bool has_cuda() { return gpu::kHasCuda; }

std::shared_ptr<Gpu> open_gpu(int device, std::uint64_t memory_limit_mb, int threads) {
  constexpr std::uint64_t kLargestSlotMb = 256;
  const std::uint64_t slots = 2 * std::clamp<std::uint64_t>(memory_limit_mb / 2, 1, threads);
  const std::size_t bytes = std::min(memory_limit_mb / slots, kLargestSlotMb) << 20;
  return std::make_shared<Gpu>(Gpu{gpu::make_cuda_slots(device, slots, bytes), bytes});
}

std::string describe_work(const Gpu& gpu) {
  gpu::Work all;
  for (const auto& slot : gpu.slots) {
    all.launches += slot->work.launches;
    all.bytes += slot->work.bytes;
    all.copy_seconds += slot->work.copy_seconds;
    all.kernel_seconds += slot->work.kernel_seconds;
  }
  return fmt::format("gpu: {} bytes in {} launches, {:.6f} s copying, {:.6f} s in kernels",
                     all.bytes, all.launches, all.copy_seconds, all.kernel_seconds);
}

}  // namespace numcheck
