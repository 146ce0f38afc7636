#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace numcheck {

class Cluster;
struct Gpu;

/// How values are read. Nothing here changes a verdict.
struct Compute {
  int threads = 1;
  /// Null to work on the CPU alone.
  std::shared_ptr<Gpu> gpu;
  /// Null to work in this process alone.
  Cluster* cluster = nullptr;
  /// Called from any thread, with the bytes done and the bytes in all.
  std::function<void(std::uint64_t, std::uint64_t)> progress;
};

/// Whether this build has the CUDA kernels.
bool has_cuda();
/// Takes at most `memory_limit_mb`, which is 2 or more, on the device and as much pinned memory.
/// Throws if there is no such device.
std::shared_ptr<Gpu> open_gpu(int device, std::uint64_t memory_limit_mb, int threads);
/// What it has done so far, for -v.
std::string describe_work(const Gpu& gpu);

/// The instruction sets that are built in and that this CPU runs, the widest first.
std::vector<std::string> simd_targets();
std::string current_simd_target();
/// Takes one of simd_targets(), or "auto". Throws Error otherwise.
void use_simd_target(std::string_view name);

}  // namespace numcheck
