#include "formats/containers/file_traits.hpp"

#include <algorithm>

#include "src/base/paths.hpp"
#include "src/base/text.hpp"

namespace numcheck {

std::string_view extension_of(std::string_view path) {
  const std::size_t start = path.size() - last_part(path).size();
  return start > 0 && path[start - 1] == '.' ? path.substr(start - 1) : "";
}

bool has_extension(std::string_view path, std::string_view list) {
  const std::string_view extension = extension_of(path);
  if (extension.size() < 2 || list.empty()) return false;
  const std::string wanted = to_lower(extension);
  for (std::size_t at = 0; (at = list.find(wanted, at)) != std::string_view::npos; ++at) {
    const std::size_t end = at + wanted.size();
    if (end == list.size() || list[end] == ' ') return true;
  }
  return false;
}

bool is_apple_metadata(std::string_view head) {
  return head.starts_with(std::string_view("\0\5\x16\7\0\2\0\0", 8));
}

bool is_document(std::string_view head) {
  for (const std::string_view magic :
       {"\x89PNG\r\n", "\xFF\xD8\xFF\xE0", "\xFF\xD8\xFF\xE1", "%PDF-", "\177ELF"}) {
    if (head.starts_with(magic)) return true;
  }
  const auto is_control = [](char c) {
    return static_cast<unsigned char>(c) < 0x20 && !contains("\t\n\r\f\x1B", {&c, 1});
  };
  // A run of fp8 or f16 values can be printable too, but has no white space.
  const bool spaced = head.size() < 32 || head.starts_with('{') ||
                      head.find_first_of(" \n") != std::string_view::npos;
  return head.empty() ||
         (spaced && !contains(head, "\x7F") && std::ranges::none_of(head, is_control) &&
          valid_utf8_prefix(head) + 4 > head.size());
}

}  // namespace numcheck
