#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "formats/dump/dump.hpp"
#include "formats/layouts/manifest_file.hpp"
#include "numcheck/open_run.hpp"

namespace numcheck {

/// A dump's manifests, and other tools' files that do their job. They are read before its files are
/// listed, since they can add to those.
class Manifests {
 public:
  /// Reads those among the dump's files, or failing that those beside it, which then speak only
  /// of what lies under `paths`.
  Manifests(Dump& dump, const std::vector<std::string>& paths);

  /// Gives the listed tensors what their lines say, and adds the raw and statistics-only ones.
  void apply(Dump& dump, const RawOptions& raw);

 private:
  struct Loaded {
    const DumpFile* file;
    std::vector<ManifestLine> lines;
    std::vector<DumpFile*> targets;  ///< For each line; null for statistics alone.
  };

  void load(Dump& dump, DumpFile& file, ManifestFile manifest, bool may_add_files);
  void load_other_tools(Dump& dump);
  void load_from_beside(Dump& dump, const std::string& folder);

  std::vector<std::string> folders_;
  std::vector<Loaded> loaded_;
  std::unordered_map<std::string, DumpFile*> files_;
};

}  // namespace numcheck
