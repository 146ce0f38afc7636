#pragma once

#include "formats/containers/container.hpp"
#include "formats/containers/torch/storages.hpp"

namespace numcheck::torch {

struct PickleOptions {
  /// The key of the root.
  std::string key;
  /// Where torch.save put the values; null in a plain pickle.
  const Storages* storages = nullptr;
  /// Paddle saves bf16 as unmarked uint16.
  bool from_paddle = false;
};

/// Adds the pickle's torch tensors and NumPy arrays, since any pickle may hold both.
void list_tensors(const pickle::Pickle& pickle, const PickleOptions& options, Listing& listing);

}  // namespace numcheck::torch
