#include <cub/block/block_reduce.cuh>

#include "src/gpu/compare_tile.hpp"
#include "src/gpu/kernels.hpp"
#include "src/gpu/scan_tile.hpp"

namespace numcheck::gpu {
namespace {

struct Merge {
  template <class Sums>
  __device__ Sums operator()(Sums left, const Sums& right) const {
    left.merge(right);
    return left;
  }
};

/// A block for each tile. With no atomics, the sums are the same in every run.
template <class Tile>
__global__ void __launch_bounds__(kTileThreads)
    sum_tiles(const std::byte* __restrict__ batch, const Tile* __restrict__ tiles,
              typename Tile::Sums* __restrict__ sums) {
  using Reduce = cub::BlockReduce<typename Tile::Sums, kTileThreads>;
  __shared__ typename Reduce::TempStorage storage;
  const Tile tile = tiles[blockIdx.x];
  const auto total = Reduce(storage).Reduce(tile.share_of(threadIdx.x, batch), Merge());
  if (threadIdx.x == 0) sums[blockIdx.x] = total;
}

template <class Tile>
void start(const Launch& launch, std::byte* batch, cudaStream_t stream) {
  sum_tiles<Tile><<<launch.tiles, kTileThreads, 0, stream>>>(
      batch, reinterpret_cast<const Tile*>(batch + launch.tiles_at),
      reinterpret_cast<typename Tile::Sums*>(batch + launch.sums_at));
}

}  // namespace

cudaError_t start_kernel(const Launch& launch, std::byte* batch, cudaStream_t stream) {
  (launch.kernel == Kernel::scan ? start<ScanTile> : start<CompareTile>)(launch, batch, stream);
  return cudaGetLastError();
}

}  // namespace numcheck::gpu
