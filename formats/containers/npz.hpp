#pragma once

#include "formats/containers/container.hpp"

namespace numcheck {

/// Adds a member of a .npz, or accounts for a member of any other zip file.
void list_npz_member(const ByteRange& archive, const ZipMember& member, Listing& listing);

}  // namespace numcheck
