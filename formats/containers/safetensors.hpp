#pragma once

#include <string>

#include "formats/containers/container.hpp"

namespace numcheck {

/// Lists a safetensors file, which may be the end of another file. Throws Error as Container::list
/// does.
void list_safetensors(const ByteRange& file, Listing& listing);

/// The text at `key` of its __metadata__; empty if there is none. Throws Error.
std::string safetensors_metadata(const ByteRange& file, std::string_view key);

}  // namespace numcheck
