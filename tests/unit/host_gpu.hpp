#pragma once

// A GPU for the tests: a real one if NUMCHECK_TEST_GPU gives its number, or else a stand-in that
// runs the kernels' own code on the host.

#include <algorithm>
#include <cstdlib>
#include <optional>

#include "src/gpu/batcher.hpp"
#include "src/gpu/compare_tile.hpp"
#include "src/gpu/scan_tile.hpp"
#include "tests/unit/values.hpp"

namespace numcheck::test {

class HostSlot final : public gpu::Slot {
 public:
  // Padding is left as all ones, which is NaN in most types.
  explicit HostSlot(std::size_t bytes) : memory_(bytes, std::byte{0xFF}) {}

  std::byte* host() override { return memory_.data(); }

  void start(const gpu::Launch& launch) override {
    if (running_ || launch.end > memory_.size()) throw std::logic_error("a slot was misused");
    running_ = launch;
    ++work.launches;
  }

  /// Works as late as a device might, so that touching a running batch spoils its results.
  void wait() override {
    const gpu::Launch launch = std::exchange(running_, std::nullopt).value();
    if (fails) throw gpu::DeviceError("the device fell off the bus");
    launch.kernel == gpu::Kernel::scan ? run<gpu::ScanTile>(launch) : run<gpu::CompareTile>(launch);
  }

  bool fails = false;

 private:
  template <class Tile>
  void run(const gpu::Launch& launch) {
    for (std::size_t i = 0; i < launch.tiles; ++i) {
      Tile tile;
      std::memcpy(&tile, host() + launch.tiles_at + i * sizeof tile, sizeof tile);
      typename Tile::Sums total;
      // Backwards, since the merge must not depend on the order.
      for (std::uint32_t thread = std::min(gpu::kTileThreads, tile.count); thread-- > 0;) {
        total.merge(tile.share_of(thread, host()));
      }
      std::memcpy(host() + launch.sums_at + i * sizeof total, &total, sizeof total);
    }
  }

  Bytes memory_;
  std::optional<gpu::Launch> running_;
};

inline std::shared_ptr<Gpu> make_test_gpu(int threads) {
  if (const char* number = std::getenv("NUMCHECK_TEST_GPU")) {
    return open_gpu(std::stoi(number), 2 * static_cast<std::uint64_t>(threads), threads);
  }
  auto gpu = std::make_shared<Gpu>(Gpu{.slot_bytes = 1 << 20});
  for (int i = 0; i < 2 * threads; ++i) {
    gpu->slots.push_back(std::make_unique<HostSlot>(gpu->slot_bytes));
  }
  return gpu;
}

/// What `start` leaves with a batcher, given the function that takes it.
template <class Result, class Start>
Result on_gpu(const Start& start) {
  static const std::shared_ptr<Gpu> gpu = make_test_gpu(1);
  std::optional<Result> result;
  gpu::Batcher batcher(*gpu, 0);
  start(batcher, [&](const Result& given) { result = given; });
  batcher.drain();
  return result.value();
}

}  // namespace numcheck::test
