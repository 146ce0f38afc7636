#pragma once

#include <map>
#include <unordered_map>

#include "numcheck/scan.hpp"
#include "src/classify/layers.hpp"

namespace numcheck {

/// The root mean square, or the largest magnitude if the statistics were recorded without it.
Number typical_size(const Statistics& statistics);
Number zero_share_of(const Statistics& statistics);
/// More of them than a tail that runs to zero passes through.
inline bool has_many_subnormals(const Statistics& statistics) {
  return statistics.subnormal > statistics.count.value_or(0) / 50;
}
inline bool varies(const Statistics& statistics) { return statistics.min < statistics.max; }

/// What is usual among a tensor's peers. Those that are all zero do not count.
struct Usual {
  std::size_t count = 0;
  /// Whether the values of any vary, as those of a fresh model's gains do not.
  bool vary = false;
  /// One of median size.
  std::size_t example = 0;
  Number size = kUnknown, least_size = kUnknown, zero_share = kUnknown;

  /// How many have a share of subnormal values.
  std::size_t with_subnormals = 0;

  explicit operator bool() const { return count > 0; }
};

/// The same tensor over the batches.
struct Life {
  Groups::Members batches;
  /// The first and the last in which its values vary.
  std::optional<std::size_t> first_varied, last_varied;
  std::size_t times_varied = 0;
  std::optional<std::size_t> first_nonzero;
};

/// What a tensor can be judged against. Nothing is worked out before it is asked for, so a healthy
/// run costs little. Tensors are positions in Run::tensors.
class Peers {
 public:
  explicit Peers(const Run& run) : tensors_(run.tensors) {}

  /// The same tensor in the other blocks of its pass. In a Sequential, whose last layer may start
  /// at zero, the last one has none.
  Usual siblings_of(std::size_t tensor);
  /// The other tensors of its pass that are such a part, but for adapters.
  Usual others_beside(std::size_t tensor, Part part);
  Groups::Members pass_of(std::size_t tensor);
  const Life& life_of(std::size_t tensor);
  /// The first float tensor of its frame that has this role, and that own name if one is given.
  std::optional<std::size_t> in_frame_of(std::size_t tensor, Role role, std::string_view name = {});

  /// What went into a gradient's layer in the forward pass.
  std::optional<std::size_t> forward_input_of(std::size_t gradient);

  /// As in "31 others like h.7.fc.weight have an RMS near 0.02".
  [[nodiscard]] std::string describe(const Usual& usual) const;

 private:
  struct Ranking {
    /// In rising order.
    std::vector<std::pair<Number, std::size_t>> by_size, by_zero_share;
    /// The one whose name comes last, whatever its values.
    std::optional<std::size_t> last;
    std::set<std::size_t> with_subnormals;
    std::size_t varying = 0;
  };

  Ranking rank(Groups::Members members) const;
  static Usual usual_in(const Ranking& ranking, std::size_t left_out, const Statistics& its);
  const Kinship& kinship(std::size_t tensor);

  const std::vector<Tensor>& tensors_;
  std::optional<Groups> siblings_, passes_, lives_, frames_;
  std::optional<KeyIndex<FrameId>> inputs_;
  std::unordered_map<Name, Kinship> kinships_;
  std::unordered_map<std::size_t, Ranking> sibling_rankings_;
  std::map<std::pair<PassId, Part>, Ranking> part_rankings_;
  std::unordered_map<std::size_t, Life> known_lives_;
};

}  // namespace numcheck
