#pragma once

#include <functional>
#include <utility>
#include <vector>

#include "src/gpu/device_error.hpp"
#include "src/gpu/slot.hpp"

namespace numcheck::gpu {

/// Packs one thread's tiles into batches, and fills one slot while the device works on the other.
/// Callbacks run on that thread, in the order in which they were given, and by drain() at the
/// latest.
class Batcher {
 public:
  /// Given a tile's batch, whose values are still there, and its sums.
  using OnSums = std::function<void(const std::byte* batch, const std::byte* sums)>;

  /// The values of a tile, all its sides together, take at most this.
  static constexpr std::size_t kMostTileBytes = 256 << 10;

  Batcher(Gpu& gpu, std::size_t lane);

  /// Makes room for a tile with `bytes` of values, which must then be staged and added.
  template <class Tile>
  void begin_tile(Kernel kernel, std::size_t bytes) {
    make_room(kernel, bytes, sizeof(Tile), sizeof(typename Tile::Sums));
  }
  /// Copies values into the batch, and returns where they start.
  std::uint32_t stage(const std::byte* values, std::size_t bytes);
  void add_tile(const void* tile, OnSums on_sums);

  void then(std::function<void()> action);
  void drain();

 private:
  struct Batch {
    Slot* slot = nullptr;
    Launch launch = {};
    std::size_t used = 0;
    std::vector<std::byte> tiles;
    /// Each with the place of its tile's sums among them.
    std::vector<std::pair<std::size_t, OnSums>> callbacks;
  };

  void make_room(Kernel kernel, std::size_t bytes, std::size_t tile_size, std::size_t sums_size);
  /// Starts the batch that is being filled, and then settles the other to fill it next.
  void turn();
  static void settle(Batch& batch);

  std::size_t capacity_;
  std::size_t tile_size_ = 0, sums_size_ = 0;
  Batch filling_, running_;
};

}  // namespace numcheck::gpu
