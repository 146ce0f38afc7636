#pragma once

#include <string>

#include "formats/containers/container.hpp"
#include "formats/containers/pickle/pickle.hpp"
#include "formats/containers/torch/tensors.hpp"

namespace numcheck::pickle {

struct WalkOptions {
  /// The key of the root.
  std::string key;
  /// Where torch.save put the values; null in a plain pickle.
  const torch::Storages* storages = nullptr;
  /// Paddle saves bf16 as unmarked uint16.
  bool from_paddle = false;
};

/// Adds every tensor and array in the pickle, named by the keys and attributes that lead to it.
void list_tensors(const Pickle& pickle, const WalkOptions& options, Listing& listing);

}  // namespace numcheck::pickle
