#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "formats/dump/dump.hpp"
#include "formats/dump/index.hpp"
#include "numcheck/open_run.hpp"

namespace numcheck {

/// A dump's indexes. They are read before its files are listed, since they can add to those.
class Indexes {
 public:
  /// Reads those among the dump's files, or failing that those beside it, which then speak only
  /// of what lies under `paths`.
  Indexes(Dump& dump, const std::vector<std::string>& paths);

  /// Gives the listed tensors what their lines say, and adds the raw and statistics-only ones.
  void apply(Dump& dump, const RawOptions& raw);

 private:
  struct Loaded {
    const DumpFile* file;
    std::vector<IndexLine> lines;
    std::vector<Operation> operations;
    std::vector<DumpFile*> targets;  ///< For each line; null for statistics alone.
  };

  void load(Dump& dump, DumpFile& file, Index index, bool may_add_files);
  /// Returns whether there was any.
  bool load_among_files(Dump& dump, bool authoritative);
  void load_from_beside(Dump& dump, const std::string& folder);

  std::vector<std::string> folders_;
  std::vector<Loaded> loaded_;
  std::unordered_map<std::string, DumpFile*> files_;
};

}  // namespace numcheck
