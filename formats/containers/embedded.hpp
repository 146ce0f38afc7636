#pragma once

#include "formats/containers/container.hpp"
#include "formats/containers/pickle/saved_files.hpp"

namespace numcheck {

/// Adds the pickles that follow each other in `file`.
void list_pickles(const ByteRange& file, bool from_paddle, Listing& listing);

}  // namespace numcheck
