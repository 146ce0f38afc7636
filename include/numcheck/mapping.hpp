#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "numcheck/tensor.hpp"

namespace numcheck {

/// Values agree where abs(new - ref) <= atol + rtol * abs(ref).
struct Tolerance {
  double rtol = 0;
  double atol = 0;
};

/// Replaces every match within NEW's names.
struct Rename {
  std::string regex;
  std::string replacement;
};

/// Reads "REGEX=REPLACEMENT". Throws Error if it is not one.
Rename parse_rename(std::string_view text);

/// Throws Error unless `regex` is valid and has the groups that `replacement` refers to.
void check_regex(const std::string& regex, const std::string& replacement);

/// Ranges as NumPy writes them: "..., 768:1536".
struct Slice {
  struct Range {
    std::optional<std::int64_t> start, stop;
  };
  std::vector<Range> leading;
  std::vector<Range> trailing;  ///< Those after the ellipsis.

  [[nodiscard]] bool empty() const { return leading.empty() && trailing.empty(); }
  /// Throws Error if it does not fit `shape`. If it `clamps`, ranges may overhang, as in NumPy.
  [[nodiscard]] Box within(const Shape& shape, bool clamps = false) const;
};

/// Throws Error if `text` is not a slice.
Slice parse_slice(std::string_view text);

/// How to compare the tensors of NEW whose whole name matches. A tensor gets a pair for each rule
/// that matches it.
struct MapRule {
  std::string origin;  ///< Its file and line.
  std::string regex;
  std::optional<std::string> ref_name;
  Sharding sharding;  ///< Joins the ranks' tensors, before all that follows.
  AxisOrder permute;
  Slice slice;  ///< Of NEW, once permuted.
  Slice ref_slice;
  double scale = 1;
  std::optional<Tolerance> tolerance;
};

struct Mapping {
  std::vector<Rename> renames;
  std::vector<MapRule> rules;  ///< Tried after the renames.
};

/// Adds a map file's contents to `mapping`. Throws Error, with the line, on a mistake.
void read_map_file(const std::string& path, Mapping& mapping);

}  // namespace numcheck
