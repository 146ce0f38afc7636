#include "formats/containers/file_kinds.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "src/base/text.hpp"

namespace numcheck {
namespace {

constexpr std::string_view kRawExtensions = ".bin .raw";
constexpr std::string_view kArchiveExtensions = ".gz .bz2 .xz .zst .lz4";

constexpr std::array<std::pair<std::string_view, std::string_view>, 2> kUnreadKinds = {{
    {".tensorproto .msgpack .joblib", "save the tensors as safetensors or .npy"},
    {".tar .tgz", "unpack it and scan the folder"},
}};

std::string_view extension_of(std::string_view path) {
  const std::size_t dot = path.find_last_of("./");
  return dot != std::string_view::npos && path[dot] == '.' ? path.substr(dot) : "";
}

bool is_listed(std::string_view extension, std::string_view list) {
  if (extension.size() < 2) return false;
  const std::string wanted = to_lower(extension);
  for (std::size_t at = 0; (at = list.find(wanted, at)) != std::string_view::npos; ++at) {
    const std::size_t end = at + wanted.size();
    if (end == list.size() || list[end] == ' ') return true;
  }
  return false;
}

}  // namespace

const Container* container_by_extension(std::string_view path) {
  const auto found = std::ranges::find_if(containers(), [&](const Container* container) {
    return is_listed(extension_of(path), container->extensions);
  });
  return found == containers().end() ? nullptr : *found;
}

bool has_raw_extension(std::string_view path) {
  const std::string_view extension = extension_of(path);
  return is_listed(extension, kRawExtensions) ||
         (!extension.empty() && parse_dtype(extension.substr(1)));
}

std::string_view strip_archive_extension(std::string_view path) {
  const std::string_view extension = extension_of(path);
  if (is_listed(extension, kArchiveExtensions)) path.remove_suffix(extension.size());
  return path;
}

std::string_view remedy_for_unread_kind(std::string_view path) {
  const std::string_view extension = extension_of(path);
  for (const auto& [extensions, remedy] : kUnreadKinds) {
    if (is_listed(extension, extensions)) return remedy;
  }
  const std::string_view unpacked = strip_archive_extension(path);
  return unpacked != path && suggests_tensors(unpacked) ? "decompress it first" : "";
}

bool suggests_tensors(std::string_view path) {
  return container_by_extension(path) != nullptr || has_raw_extension(path) ||
         !remedy_for_unread_kind(path).empty();
}

std::string_view strip_known_extension(std::string_view path) {
  const bool known = suggests_tensors(path) || is_listed(extension_of(path), ".dat .nc .zip .json");
  return known ? path.substr(0, path.size() - extension_of(path).size()) : path;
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
