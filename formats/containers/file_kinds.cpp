#include "formats/containers/file_kinds.hpp"

#include <algorithm>

#include "formats/containers/known_files.hpp"

namespace numcheck {
namespace {

constexpr std::string_view kRawExtensions = ".bin .raw";
constexpr std::string_view kArchiveExtensions = ".gz .gzip .bz2 .xz .zst .lz4";

}  // namespace

const Container* container_by_extension(std::string_view path) {
  const auto found = std::ranges::find_if(containers(), [&](const Container* container) {
    return has_extension(path, container->extensions);
  });
  return found == containers().end() ? nullptr : *found;
}

bool has_raw_extension(std::string_view path) {
  const std::string_view extension = extension_of(path);
  return has_extension(path, kRawExtensions) ||
         (!extension.empty() && parse_dtype(extension.substr(1)));
}

std::string_view strip_archive_extension(std::string_view path) {
  const std::string_view extension = extension_of(path);
  if (has_extension(path, kArchiveExtensions)) path.remove_suffix(extension.size());
  return path;
}

bool suggests_tensors(std::string_view path) {
  const std::string_view unpacked = strip_archive_extension(path);
  return container_by_extension(path) != nullptr || has_raw_extension(path) ||
         names_unread_kind(path) || has_extension(path, ".tar .tgz") ||
         (unpacked != path && suggests_tensors(unpacked));
}

std::string_view strip_known_extension(std::string_view path) {
  const bool known =
      suggests_tensors(path) || has_extension(path, ".dat .pb .zip .json .txt .csv .tsv");
  return known ? path.substr(0, path.size() - extension_of(path).size()) : path;
}

}  // namespace numcheck
