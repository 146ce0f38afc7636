#pragma once

// What files hold, as far as that tells a checkpoint from a dump.

#include <span>
#include <string>
#include <vector>

#include "formats/dump/dump.hpp"

namespace numcheck {

struct Contents {
  std::size_t tensors = 0;
  /// Arrays of floats that are not an optimizer's, and those of them whose names say "weight".
  std::size_t weights = 0, named_weights = 0;
  std::size_t dumped = 0;
  bool has_optimizer = false;

  Contents& operator+=(const Contents& other);
};

struct SavedFile {
  const DumpFile* file = nullptr;
  std::vector<DumpTensor*> tensors;
  Contents contents;
  /// As its path gives it.
  Label rank;

  [[nodiscard]] const std::string& path() const { return file->path->path; }
  [[nodiscard]] std::string_view name() const { return base_name(path()); }
  /// Whether it is one of the files of torch.distributed.checkpoint.
  [[nodiscard]] bool is_distributed() const;
};

/// One for each of the dump's files.
std::vector<SavedFile> survey_files(Dump& dump);

/// The optimizer whose state it is, or null.
const SavedOptimizer* optimizer_of(const DumpTensor& item);
bool is_saved_weight(const DumpTensor& item);
/// An input, an output, a gradient, or whatever else only a dump has.
bool is_dumped(const DumpTensor& item);

/// Files that make one checkpoint, if they make any.
struct Candidate {
  Checkpoint checkpoint;
  bool is_folder = false;
  bool is_orbax = false;
  /// Its own name and contents show it to be a checkpoint.
  bool is_surely_one = false;
  std::vector<const SavedFile*> files;
  Contents contents;

  [[nodiscard]] std::string_view name() const { return base_name(checkpoint.path); }
  [[nodiscard]] bool has_file(std::string_view file_name) const;
};

/// `name` with a # for each number, which the names of a series then share.
std::string without_numbers(std::string_view name);

}  // namespace numcheck
