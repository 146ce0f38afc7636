#pragma once

// An index lists a dump's tensors in order, or gives their statistics. numcheck's own is the
// manifest, and other tools write theirs.

#include "numcheck/run.hpp"

namespace numcheck {

struct IndexLine {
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
  bool pinned = false;
  /// Its place in Index::noise, counted from 1.
  std::uint32_t noise = 0;
  /// The same in Index::operations.
  std::uint32_t operation = 0;
};

struct Index {
  std::vector<IndexLine> lines;
  /// Each gives its line. The other lines are still read.
  std::vector<Message> errors;
  std::vector<std::string> notes;
  /// Its tool is known to have left tensors out.
  bool partial = false;
  std::int64_t world_size = 0;
  std::vector<Noise> noise;
  std::vector<Operation> operations;
  Name engine;
  std::optional<Precision> precision, noise_precision;
  /// It promises an end mark, and lacks it.
  bool unfinished = false;
  /// What it lists is of use even so, as the first batches of a training run are.
  bool may_end_early = false;
};

/// Whether a file could be a job's captured output.
bool may_be_log(std::string_view path);

/// All of `text` as a number, which may be nan or inf.
std::optional<Number> parse_real(std::string_view text);

/// Statistics from extremes that were taken over all values, so that NaN or Inf shows in them.
Statistics from_extremes(Number min, Number max);

/// Sets a line's layer, role and name. `ending` is as in "input[0]".
void name_line(IndexLine& line, const std::string& layer, Role role, std::string_view ending);

}  // namespace numcheck
