#pragma once

// PyTorch distributed checkpoints: a .metadata pickle that describes chunks in .distcp files.

#include <string>

#include "formats/containers/container.hpp"
#include "formats/containers/pickle/pickle.hpp"

namespace numcheck::torch {

bool is_checkpoint_metadata(pickle::Value root);

/// Adds each tensor, joined from its chunks. `path` is that of the metadata.
void list_checkpoint(pickle::Value root, const std::string& path, Listing& listing);

}  // namespace numcheck::torch
