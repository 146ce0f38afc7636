#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "numcheck/checkpoint.hpp"
#include "numcheck/noise.hpp"
#include "numcheck/operation.hpp"
#include "numcheck/precision.hpp"
#include "numcheck/tensor.hpp"

namespace numcheck {

/// Evidence of execution order, from the best to the worst.
enum class Order : std::uint8_t { manifest, index, container, mtime, address, name };

std::string_view name_of(Order order);
std::optional<Order> parse_order(std::string_view text);

/// Something that was not read: an error if it may hold tensors, otherwise merely skipped.
struct Diagnostic {
  std::string file;
  Name name;  ///< Empty when the whole file is meant.
  Message reason;
  Label batch;
};

/// The tensors of one dump in execution order, without their values.
struct Run {
  std::vector<Tensor> tensors;
  Order order = Order::name;
  /// Whether the evidence can be trusted, apart from the doubts that single tensors carry.
  bool order_trusted = false;
  /// Why the order is not trusted, or why some places are guessed.
  Message order_doubt;
  /// Whether it was given as one file, not as a folder.
  bool names_one_file = false;
  /// Whether filters left anything out.
  bool filtered = false;
  std::vector<Diagnostic> errors;
  std::vector<Diagnostic> skipped;
  std::vector<Message> notes;
  /// Every file that holds or describes tensors, filtered or not. These must never be written.
  std::vector<std::string> inputs;

  /// Of a reference: what Tensor::noise refers to, and the precision that it was measured for.
  std::vector<Noise> noise;
  std::optional<Precision> noise_precision;
  /// May also hold those of tensors that have been dropped.
  Operations operations;
  /// What ran the model, if the dump says.
  Name engine;
  /// The coarsest precision that its engine used, if the dump says.
  std::optional<Precision> precision;
  /// Of weights whose format keeps the rows of q and k interleaved: the size of a head. Else 0.
  std::uint64_t interleaved_head = 0;
  /// The manifests that promise an end mark and lack it.
  std::vector<std::string> unfinished;
  /// A recording whose job was killed or is still running is among its files.
  bool ended_early = false;

  /// Series by series, each from the earliest to the latest.
  std::vector<Checkpoint> checkpoints;
  /// The parameter that a tensor of an optimizer's state belongs to, where that is certain.
  std::unordered_map<TensorId, Name, KeyHash> parameters;

  /// How many ranks the job had, if the dump says.
  std::int64_t world_size = 0;
  /// The same in two processes only if they see the very same files.
  std::uint64_t fingerprint = 0;

  /// Whether every tensor is known to be in its place.
  [[nodiscard]] bool order_certain() const;
  /// Null unless the dump says what made it.
  [[nodiscard]] const Operation* operation_of(const Tensor& tensor) const;
  /// Empty unless it is in `parameters`.
  [[nodiscard]] Name parameter_of(const Tensor& tensor) const;
};

bool has_many_ranks(const Run& run);

/// In rising order.
using Ranks = std::vector<std::int64_t>;
/// A larger number in a name is not a rank among all those below it.
inline constexpr std::int64_t kLargestWorld = 1 << 20;
/// Those that are not `present`, though a higher one is or the run's world has them.
Ranks absent_ranks(const Run& run, const std::set<std::int64_t>& present);
/// As in "0-2,5", cut short if there are many ranges.
std::string as_ranges(const Ranks& ranks);
/// As in "rank 2" and "ranks 0-1,3".
std::string name_ranks(const Ranks& ranks);

/// How many different files hold `tensors`.
std::size_t count_files(const std::vector<Tensor>& tensors);
std::uint64_t count_bytes(const std::vector<Tensor>& tensors);

/// A failure to read `tensor`, as an entry for Run::errors.
Diagnostic error_of(const Tensor& tensor, const Message& failure);
/// The same for the error that it carries.
Diagnostic error_of(const Tensor& tensor);

}  // namespace numcheck
