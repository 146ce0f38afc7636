#include "formats/containers/file_kinds.hpp"

#include <unordered_map>

#include "formats/containers/known_files.hpp"
#include "src/base/text.hpp"

namespace numcheck {
namespace {

constexpr std::string_view kRawExtensions = ".bin .raw";
constexpr std::string_view kArchiveExtensions = ".gz .gzip .bz2 .xz .zst .lz4";

}  // namespace

const Container* container_by_extension(std::string_view path) {
  static const auto index = [] {
    std::unordered_map<std::string_view, const Container*> owners;
    for (const Container* container : containers()) {
      for (const std::string_view extension : split(container->extensions, ' '))
        owners.emplace(extension, container);
    }
    owners.erase("");
    return owners;
  }();
  const auto found = index.find(to_lower(extension_of(path)));
  return found == index.end() ? nullptr : found->second;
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
  if (container_by_extension(path) != nullptr) return true;
  const std::string_view unpacked = strip_archive_extension(path);
  return has_raw_extension(path) || names_unread_kind(path) || has_extension(path, ".tar .tgz") ||
         (unpacked != path && suggests_tensors(unpacked));
}

std::string_view strip_known_extension(std::string_view path) {
  const bool known =
      suggests_tensors(path) || has_extension(path, ".dat .pb .zip .json .txt .csv .tsv");
  return known ? path.substr(0, path.size() - extension_of(path).size()) : path;
}

}  // namespace numcheck
