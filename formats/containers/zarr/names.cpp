#include "formats/containers/zarr/names.hpp"

#include <algorithm>

#include "src/base/paths.hpp"
#include "src/base/text.hpp"

namespace numcheck {
namespace {

constexpr std::string_view kUnfinished = ".orbax-checkpoint-tmp";

/// Of a file or a folder.
std::string_view own_name(std::string_view path) {
  if (path.ends_with('/')) path.remove_suffix(1);
  return base_name(path);
}

}  // namespace

std::string_view enclosing_folder(std::string_view path) {
  if (path.ends_with('/')) path.remove_suffix(1);
  return folder_of(path);
}

bool is_zarr_document(std::string_view path) {
  const std::string_view name = own_name(path);
  return name == kZarr2Array || name == kZarr2Group || name == kZarr2Attributes ||
         name == kZarr3Node || name == ".zmetadata";
}

bool is_ocdbt_manifest(std::string_view path) { return own_name(path) == kOcdbtManifest; }

bool is_chunk_key(std::string_view key) {
  std::size_t at = key.starts_with('c') ? 1 : skip_digits(key, 0);
  while (at > 0 && at + 1 < key.size() && (key[at] == '.' || key[at] == '/') &&
         is_digit(key[at + 1])) {
    at = skip_digits(key, at + 1);
  }
  return at > 0 && at == key.size();
}

bool is_chunk_of(std::string_view path, FunctionRef<bool(std::string_view)> is_array) {
  for (std::string_view folder = path; !folder.empty();) {
    folder = enclosing_folder(folder);
    if (!is_chunk_key(path.substr(folder.size()))) return false;
    if (is_array(folder)) return true;
  }
  return false;
}

bool is_ocdbt_data(std::string_view path) {
  const std::string_view name = own_name(path);
  return name.size() == 32 && own_name(enclosing_folder(path)) == "d" &&
         name.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

Label process_of(std::string_view folder) {
  constexpr std::string_view kStart = "ocdbt.process_";
  const std::string_view name = own_name(folder);
  if (!name.starts_with(kStart)) return {};
  // Some are named like ocdbt.process_replica_1_0.
  return parse_natural(name.substr(name.rfind('_') + 1)).value_or(0);
}

bool is_unfinished(std::string_view path) { return contains(path, kUnfinished); }

std::string finished_path(std::string_view path) {
  std::string finished(path);
  for (std::size_t at = 0; (at = finished.find(kUnfinished, at)) != std::string::npos;)
    finished.erase(at, finished.find('/', at) - at);
  return finished;
}

Label orbax_step(std::string_view name) {
  const auto step = parse_natural(finished_path(name));
  return step ? Label(*step) : Label();
}

void OrbaxFolders::add(const FilePath& file) {
  const std::string_view name = own_name(file.path);
  std::string_view folder = enclosing_folder(file.path);
  auto levels = std::ranges::count(file.relative, '/');
  if (name == kOrbaxCheckpoint || name == kOrbaxTree) checkpoints_.insert(folder);
  // Older versions leave no mark in a step's own folder.
  if (name == kOrbaxTree && levels > 0 && !orbax_step(own_name(folder)) &&
      orbax_step(own_name(enclosing_folder(folder)))) {
    checkpoints_.insert(enclosing_folder(folder));
  }
  if (!is_unfinished(folder)) return;
  for (; levels >= 0; --levels, folder = enclosing_folder(folder)) {
    if (is_unfinished(own_name(folder))) checkpoints_.insert(folder);
  }
}

std::string_view OrbaxFolders::checkpoint_of(const FilePath& file) const {
  if (checkpoints_.empty()) return {};
  std::string_view outermost;
  for (std::string_view folder = file.path; !folder.empty();) {
    folder = enclosing_folder(folder);
    if (checkpoints_.contains(folder)) outermost = folder;
  }
  return outermost.substr(0, outermost.rfind('/'));
}

}  // namespace numcheck
