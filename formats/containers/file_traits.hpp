#pragma once

// What a file's name and first bytes show, apart from any format.

#include <string_view>

namespace numcheck {

/// With its dot; empty if there is none.
std::string_view extension_of(std::string_view path);

/// Whether the name's extension, in any case, is in `list`, which is separated by spaces.
bool has_extension(std::string_view path, std::string_view list);

/// macOS puts such a file, "._name", beside each file that it copies.
bool is_apple_metadata(std::string_view head);

/// Whether the start of a file is text, or a picture or the like.
bool is_document(std::string_view head);

}  // namespace numcheck
