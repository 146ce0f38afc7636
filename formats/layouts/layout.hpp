#pragma once

#include <span>

#include "formats/dump/dump.hpp"
#include "formats/dump/index.hpp"
#include "numcheck/open_run.hpp"

namespace numcheck {

/// One tool's conventions. It sets the members that it needs, recognises its own files, and leaves
/// the rest alone. To add one, write NAME.cpp and put NAME in meson.build.
struct Layout {
  /// As it is listed among the formats. Empty if it is no format of its own.
  std::string_view name;

  /// For a tool that writes a whole run as one file, which is read only when it is the one path
  /// given. Fills in the tensors, named and in order. False if the file is something else.
  bool (*read_run)(const std::string& path, Dump& dump) = nullptr;

  /// For a tool that writes an index: whether to try a file. `alone` says that no file of the dump
  /// is named as tensor files are.
  bool (*may_be_index)(std::string_view path, bool alone) = nullptr;
  /// Absent if the file turns out to be something else. Throws Error.
  std::optional<Index> (*read_index)(const std::string& path) = nullptr;
  /// Its indexes replace all others, and are also looked for beside the dump.
  bool is_authoritative = false;

  /// Names, labels or sets aside the listed tensors, and may take files that no container did.
  void (*apply)(Dump& dump, const OpenOptions& options) = nullptr;

  /// A regular expression for a folder that it names by a process id, which no two runs share.
  std::string_view process_folder;
  /// Text that it saves beside its tensors and wants in DumpFile::texts, by a key as in
  /// "meta.dims".
  std::string_view wanted_text;
};

/// The registry, in the order in which layouts apply.
std::span<const Layout* const> layouts();

}  // namespace numcheck
