#pragma once

// The names of the files and folders that Zarr, OCDBT and Orbax write. A folder here is empty or
// ends in a slash.

#include <set>
#include <string>
#include <string_view>

#include "numcheck/tensor.hpp"
#include "src/base/function_ref.hpp"

namespace numcheck {

inline constexpr std::string_view kZarr2Array = ".zarray";
inline constexpr std::string_view kZarr2Group = ".zgroup";
inline constexpr std::string_view kZarr2Attributes = ".zattrs";
inline constexpr std::string_view kZarr3Node = "zarr.json";
inline constexpr std::string_view kOcdbtManifest = "manifest.ocdbt";
/// Describes one saved tree. A checkpoint has one tree, or a folder for each.
inline constexpr std::string_view kOrbaxTree = "_METADATA";
inline constexpr std::string_view kOrbaxCheckpoint = "_CHECKPOINT_METADATA";

/// The folder that holds a file or a folder.
std::string_view enclosing_folder(std::string_view path);

bool is_zarr_document(std::string_view path);
bool is_ocdbt_manifest(std::string_view path);
/// As "0.1" and "c/0/1" are.
bool is_chunk_key(std::string_view key);
/// Whether `path` is a chunk's key below a folder that passes `is_array`.
bool is_chunk_of(std::string_view path, FunctionRef<bool(std::string_view)> is_array);
/// As "d/" and 32 hexadecimal digits.
bool is_ocdbt_data(std::string_view path);

/// The number in a folder's own name, if that is like ocdbt.process_0.
Label process_of(std::string_view folder);
/// Whether the path leads through a folder that Orbax renames once it has written all of it.
bool is_unfinished(std::string_view path);
/// `path` as it will be then.
std::string finished_path(std::string_view path);
/// The step that a CheckpointManager names a folder by. `name` has no slash.
Label orbax_step(std::string_view name);

/// Tells which Orbax checkpoint a file belongs to.
class OrbaxFolders {
 public:
  /// To be called for every file first. The path must outlive this.
  void add(const FilePath& file);
  /// With no slash at its end. Empty if there is none.
  [[nodiscard]] std::string_view checkpoint_of(const FilePath& file) const;

 private:
  std::set<std::string_view> checkpoints_;
};

}  // namespace numcheck
