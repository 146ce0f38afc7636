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
  std::string file;  ///< Empty if there are only `stats`.
  std::shared_ptr<const Statistics> stats;
  std::optional<std::string> key, name, layer;
  std::string layer_class;
  std::optional<std::uint64_t> offset;
  std::optional<DType> dtype;
  std::optional<Shape> shape;
  Label batch, rank, call;
  std::optional<Role> role;
  bool allow = false;
  bool follows_gap = false;
  Sharding sharding;
  /// What follows the layer in its name, if it has none: the role, numbered if that repeats.
  std::string ending;
  /// For other tools' files: why it is not to be read, and whether its place in them is a guess.
  std::string skip_reason;
  bool order_guessed = false;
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
