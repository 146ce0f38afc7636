#pragma once

#include <string_view>

#include "formats/containers/container.hpp"
#include "formats/containers/known_files.hpp"

namespace numcheck {

/// Null if the file is of no known kind. It looks into archives and compressed files.
const FileKind* kind_of(const Probe& probe);

/// Whether a member of an archive holds tensors, to judge by its name and its first bytes.
bool member_holds_tensors(std::string_view name, std::string_view head);

}  // namespace numcheck
