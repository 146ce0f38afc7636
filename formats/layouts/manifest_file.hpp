#pragma once

// The manifest's syntax. docs/manifest.md describes it for those who write one.

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "numcheck/tensor.hpp"

namespace numcheck {

struct ManifestLine {
  std::size_t number = 0;
  Name file;  ///< Empty if there are only `stats`.
  PackedStatistics stats;
  std::optional<Name> key, name, layer;
  Name layer_class;
  std::optional<std::uint64_t> offset;
  std::optional<DType> dtype;
  std::optional<SharedShape> shape;
  Label batch, rank, call;
  std::optional<Role> role;
  bool allow = false;
  bool follows_gap = false;
  Sharding sharding;
  /// What follows the layer in its name, if it has none: the role, numbered if that repeats.
  Name ending;
  /// For other tools' files: why it is not to be read, and whether its place in them is a guess.
  Name skip_reason;
  bool order_guessed = false;
  bool may_be_unpaired = false;
};

struct ManifestFile {
  std::vector<ManifestLine> lines;
  /// Each gives its line. The other lines are still read.
  std::vector<Message> errors;
  std::vector<std::string> notes;
  /// Its tool is known to have left tensors out.
  bool partial = false;
  std::int64_t world_size = 0;
};

bool is_manifest_name(std::string_view path);

ManifestFile read_manifest(const std::string& path);

}  // namespace numcheck
