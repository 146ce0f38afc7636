#pragma once

#include <string>
#include <string_view>

#include "formats/containers/container.hpp"

namespace numcheck {

inline constexpr std::string_view kNpyMagic = "\x93NUMPY";

/// Adds the array in `range`, or each numeric field of a structured one, under `key`. `head` is
/// as much of the range's start as is already in hand. Throws Error on a bad header.
void list_npy(const ByteRange& range, std::string_view head, const std::string& key,
              Listing& listing);

}  // namespace numcheck
