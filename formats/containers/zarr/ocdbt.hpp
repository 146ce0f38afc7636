#pragma once

#include <memory>
#include <string>

#include "formats/store/key_value.hpp"

namespace numcheck::zarr {

/// The latest version of the OCDBT database in `folder`. It reads every node of the tree, and
/// throws Error if one is bad. Values that are not inline stay in their files.
std::shared_ptr<const KeyValueStore> open_ocdbt(const std::string& folder);

}  // namespace numcheck::zarr
