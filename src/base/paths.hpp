#pragma once

// Parts of paths and of tensors' names. A run asks for these millions of times, and the standard
// library's rfind and find_last_of take several times as long.

#include <cstring>
#include <string_view>

namespace numcheck {

/// With its last slash, or empty.
inline std::string_view folder_of(std::string_view path) {
  const void* slash = path.empty() ? nullptr : memrchr(path.data(), '/', path.size());
  return path.substr(0, slash == nullptr ? 0 : static_cast<const char*>(slash) - path.data() + 1);
}

inline std::string_view base_name(std::string_view path) {
  return path.substr(folder_of(path).size());
}

/// What follows the last dot or slash.
inline std::string_view last_part(std::string_view name) {
  std::size_t start = name.size();
  while (start > 0 && name[start - 1] != '.' && name[start - 1] != '/') --start;
  return name.substr(start);
}

}  // namespace numcheck
