#include "src/gpu/batcher.hpp"

#include <cstring>
#include <utility>

#include "src/base/parallel.hpp"

namespace numcheck::gpu {
namespace {

/// A whole cache line of the device, and a multiple of kPackBytes.
constexpr std::size_t kAlignment = 128;
/// Bounds what waits for a batch that fills slowly, as when most tensors are integers.
constexpr std::size_t kMostCallbacks = 16384;

std::size_t aligned(std::size_t bytes) {
  return (bytes + kAlignment - 1) / kAlignment * kAlignment;
}

}  // namespace

Batcher::Batcher(Gpu& gpu, std::size_t lane)
    : capacity_(gpu.slot_bytes),
      filling_{gpu.slots[2 * lane].get()},
      running_{gpu.slots[2 * lane + 1].get()} {}

void Batcher::make_room(Kernel kernel, std::size_t bytes, std::size_t tile_size,
                        std::size_t sums_size) {
  const std::size_t tiles = filling_.launch.tiles;
  // Either side's values, and the tiles, may each need padding.
  const std::size_t needed =
      filling_.used + bytes + 3 * kAlignment + (tiles + 1) * (tile_size + sums_size);
  if (tiles > 0 && (needed > capacity_ || kernel != filling_.launch.kernel)) turn();
  filling_.launch.kernel = kernel;
  tile_size_ = tile_size;
  sums_size_ = sums_size;
}

std::uint32_t Batcher::stage(const std::byte* values, std::size_t bytes) {
  std::memcpy(filling_.slot->host() + filling_.used, values, bytes);
  return static_cast<std::uint32_t>(std::exchange(filling_.used, filling_.used + aligned(bytes)));
}

void Batcher::add_tile(const void* tile, OnSums on_sums) {
  const auto* bytes = static_cast<const std::byte*>(tile);
  filling_.tiles.insert(filling_.tiles.end(), bytes, bytes + tile_size_);
  filling_.callbacks.emplace_back(filling_.launch.tiles++ * sums_size_, std::move(on_sums));
}

void Batcher::then(std::function<void()> action) {
  filling_.callbacks.emplace_back(
      0, [action = std::move(action)](const std::byte*, const std::byte*) { action(); });
  if (filling_.callbacks.size() >= kMostCallbacks) turn();
}

void Batcher::drain() {
  turn();
  settle(running_);
}

void Batcher::turn() {
  if (Launch& launch = filling_.launch; launch.tiles > 0) {
    launch.tiles_at = filling_.used;
    launch.sums_at = aligned(launch.tiles_at + filling_.tiles.size());
    launch.end = launch.sums_at + launch.tiles * sums_size_;
    std::memcpy(filling_.slot->host() + launch.tiles_at, filling_.tiles.data(),
                filling_.tiles.size());
    filling_.slot->start(launch);
  }
  settle(running_);
  std::swap(filling_, running_);
}

void Batcher::settle(Batch& batch) {
  if (batch.launch.tiles > 0) batch.slot->wait();
  const std::byte* host = batch.slot->host();
  try {
    for (const auto& [at, callback] : batch.callbacks) {
      callback(host, host + batch.launch.sums_at + at);
    }
  } catch (const std::exception&) {
    // Other tensors' results are lost with it, so it cannot pass as one tensor's error.
    throw DeviceError(current_failure());
  }
  batch = {batch.slot};
}

}  // namespace numcheck::gpu
