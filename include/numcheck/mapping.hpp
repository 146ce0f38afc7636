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
std::string to_string(const Slice& slice);

/// What brings two tensors that hold the same values into one shape and order. The steps are taken
/// in the order of the fields.
struct Rearrangement {
  /// Of NEW. 0 keeps the extent of that axis, and -1 stands for the rest.
  std::vector<std::int64_t> reshape;
  AxisOrder permute;
  Slice slice, ref_slice;
  /// NEW takes REF's shape, if it has as many values.
  bool any_shape = false;
  /// On that side, the two halves of each head of this size alternate along `interleave_axis`.
  std::uint64_t interleave = 0, ref_interleave = 0;
  std::int64_t interleave_axis = 0;
};

/// As the keys of a map file: `permute = [1, 0], any_shape = true`. Empty if it changes nothing.
std::string to_string(const Rearrangement& form, std::string_view separator = ", ");

/// What a pair rests on.
enum class PairedBy : std::uint8_t { name, map, order, value };
std::string_view name_of(PairedBy basis);

/// How to compare the tensors of NEW whose whole name matches. A tensor gets a pair for each rule
/// that matches it.
struct MapRule {
  std::string origin;  ///< Its file and line.
  std::string regex;
  std::optional<std::string> ref_name;
  /// It is only for that call of NEW, and pairs it with that call of REF.
  std::optional<std::uint32_t> call, ref_call;
  /// It leaves the tensors without a partner.
  bool skip = false;
  Sharding sharding;  ///< Joins the ranks' tensors, before all that follows.
  /// The axis along which the batches of the run that has many are joined.
  std::optional<std::int64_t> join;
  Rearrangement form;
  double scale = 1;
  std::optional<Tolerance> tolerance;
  PairedBy basis = PairedBy::map;
};

struct Mapping {
  std::vector<Rename> renames;
  std::vector<MapRule> rules;  ///< Tried after the renames.
  /// The batches of the run that has many are decoding steps, which make up the other's one.
  bool joins_steps = false;
  /// Unpaired tensors are no finding, as long as the last result of REF has a partner.
  bool partial = false;
};

/// Adds a map file's contents to `mapping`. Throws Error, with the line, on a mistake.
void read_map_file(const std::string& path, Mapping& mapping);
/// The text of a map file that gives `mapping`.
std::string to_map_file(const Mapping& mapping);

}  // namespace numcheck
