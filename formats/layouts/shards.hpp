#pragma once

#include "formats/dump/dump.hpp"

namespace numcheck {

/// Joins model-00001-of-00003.safetensors and its kin into one set of names, and reports the shards
/// and tensors that such a name, or an index.json, promises in vain. `whole_folders` is false if
/// the user picked the files.
void join_shards(Dump& dump, bool whole_folders);

}  // namespace numcheck
