#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace numcheck {

/// How values are read. Nothing here changes a verdict.
struct Compute {
  int threads = 1;
  /// Called from any thread, with the bytes done and the bytes in all.
  std::function<void(std::uint64_t, std::uint64_t)> progress;
};

/// The cores that this process may use, by its affinity mask and its cgroup's quota.
int default_threads();

/// The instruction sets that are built in and that this CPU runs, the widest first.
std::vector<std::string> simd_targets();
std::string current_simd_target();
/// Takes one of simd_targets(), or "auto". Throws Error otherwise.
void use_simd_target(std::string_view name);

}  // namespace numcheck
