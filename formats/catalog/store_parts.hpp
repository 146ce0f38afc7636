#pragma once

#include <string>
#include <vector>

#include "formats/dump/dump.hpp"

namespace numcheck {

/// Takes Zarr's chunks and OCDBT's data files out of the dump's files, since they are read through
/// their metadata and their bytes may look like anything. Those that lack metadata are errors,
/// and so is a group's metadata that is among the user's `paths` without its arrays.
void set_aside_store_parts(Dump& dump, const std::vector<std::string>& paths);

}  // namespace numcheck
