#pragma once

// torch.save's two formats.

#include <string>
#include <utility>
#include <vector>

#include "formats/containers/container.hpp"
#include "formats/store/zip.hpp"

namespace numcheck::torch {

bool is_zip_file(const std::vector<ZipMember>& members);
void list_zip(const ByteRange& archive, const std::vector<ZipMember>& members, Listing& listing,
              const std::string& root_key = "");

bool is_legacy_file(std::string_view head);
void list_legacy(const ByteRange& file, Listing& listing);

/// The one tensor in a torch.save file that lies within another. Throws Error otherwise.
Entry read_lone_tensor(const ByteRange& file);

}  // namespace numcheck::torch
