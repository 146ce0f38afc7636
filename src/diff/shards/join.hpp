#pragma once

#include <optional>
#include <span>
#include <vector>

#include "numcheck/tensor.hpp"

namespace numcheck {

/// Where a piece of a shard lies along the axis, in its shard and in the whole.
struct ShardPiece {
  std::size_t shard;
  std::uint64_t from, to, length;
};

/// The axis that `how` means, if the shards can be concatenated along it.
std::optional<std::size_t> concat_axis(std::span<const Tensor> shards, const Sharding& how);

std::vector<ShardPiece> pieces_of(std::span<const Tensor> shards, const Sharding& how,
                                  std::size_t axis);

/// The whole, which reads the shards as it is read. For replicas, the first. Absent if their shapes
/// or types do not allow it. All must have values.
std::optional<Tensor> join(std::span<const Tensor> shards, const Sharding& how);

}  // namespace numcheck
