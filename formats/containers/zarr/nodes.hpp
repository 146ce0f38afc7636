#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "formats/containers/container.hpp"
#include "formats/store/key_value.hpp"

namespace numcheck::zarr {

/// The name of the container.
inline constexpr std::string_view kZippedZarr = "zipped Zarr";

/// Lists what the document at `key` describes, under the key of its folder. Returns whether that
/// is an array. Throws Error if the document is bad.
bool list_node(const std::shared_ptr<const KeyValueStore>& store, const std::string& key,
               Listing& listing);

/// Lists all of a store's arrays, and visits the keys that belong to none of them.
void list_store(const std::shared_ptr<const KeyValueStore>& store, Listing& listing,
                KeyValueStore::Visit other_key);

}  // namespace numcheck::zarr
