#pragma once

// Saved files that lie within other things: a gzip stream, a zip member or a pickle's bytes. A
// pickle may hold a file of any layer above it, so embedded.cpp there defines these, as the
// registry defines containers().

#include <string>
#include <string_view>

#include "formats/containers/container.hpp"

namespace numcheck {

/// How much of its start tells what a saved file is.
inline constexpr std::size_t kEmbeddedHeadSize = 32;

/// Whether a pickle, a torch.save file, a .npy or a zip file starts so.
bool starts_saved_file(std::string_view head);

/// Adds what such a file holds, under `key`. Throws Error if it is bad as a whole; entries that
/// were added before that still count.
void list_saved_file(const ByteRange& file, const std::string& key, Listing& listing);

}  // namespace numcheck
