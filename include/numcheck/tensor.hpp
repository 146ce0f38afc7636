#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "numcheck/dtype.hpp"
#include "numcheck/error.hpp"
#include "numcheck/identity.hpp"
#include "numcheck/shape.hpp"
#include "numcheck/source.hpp"
#include "numcheck/statistics.hpp"

namespace numcheck {

/// A tensor's part in its layer's work, listed in the order in which a frame uses them.
enum class Role : std::uint8_t { weight, input, output, none, grad_output, grad_input, grad };

/// Empty for Role::none.
std::string_view name_of(Role role);
std::optional<Role> parse_role(std::string_view text);
constexpr bool is_gradient(Role role) { return role >= Role::grad_output; }
/// What a frame receives from the frames before it.
constexpr bool is_incoming(Role role) { return role == Role::input || role == Role::grad_output; }
/// That, and its weights.
constexpr bool goes_into_frame(Role role) { return is_incoming(role) || role == Role::weight; }

/// How the ranks' tensors of one name make up the whole.
struct Sharding {
  enum class Kind : std::uint8_t { unknown, concat, sum, replica };
  Kind kind = Kind::unknown;
  /// For concat. Negative counts from the last.
  std::int8_t axis = 0;
  /// Each shard holds a piece of this many parts of the axis, as of a fused q, k and v.
  std::uint8_t parts = 1;
  /// In the last part the ranks come in reverse, as under context parallelism.
  bool zigzag = false;

  bool operator==(const Sharding&) const = default;
};

std::string_view name_of(Sharding::Kind kind);
/// Reads an axis, "sum" or "replica". Throws Error otherwise.
Sharding parse_sharding(std::string_view text);

struct FilePath {
  std::string path;      ///< As it is opened and reported.
  std::string relative;  ///< Below the run's folder.
};

/// One tensor of a run: who it is and where its values are. A run may have millions, so this is of
/// a fixed size and shares all that is not.
struct Tensor {
  Name name, layer, layer_class;
  std::uint32_t call = 0;
  Label batch, rank;
  std::shared_ptr<const FilePath> file;
  SharedShape shape;

  /// Absent if its values were not dumped, cannot be read, or lie on another host.
  Location location;
  /// Set once it is measured, or from the start if it is `recorded`.
  PackedStatistics statistics;
  /// Why it cannot be read.
  std::shared_ptr<const Message> error;

  /// Tensors with the same nonzero tie could have come in any order.
  std::uint32_t tie = 0;
  /// What its dump says, if anything.
  Sharding sharding;
  Role role = Role::none;
  std::optional<DType> dtype;
  /// How much of the end of a raw file's name is its type and shape.
  std::uint8_t hint_size = 0;
  /// Its dump holds its statistics in place of its values.
  bool recorded : 1 = false;
  /// False for a raw file, whose shape is then its count, and for statistics recorded without one.
  bool shape_known : 1 = true;
  /// Its place in the run rests on weaker evidence than the run's order as a whole.
  bool order_guessed : 1 = false;
  /// Filters left out a result just before it, or an input or weight of its layer.
  bool follows_gap : 1 = false;
  bool lacks_inputs : 1 = false;
  /// Its dump allows what is wrong with it, as in a step that a GradScaler skipped.
  bool flaws_allowed : 1 = false;
  /// Another run of the same model may lack it, as a run in f32 lacks the casts of a mixed one.
  bool may_be_unpaired : 1 = false;
  /// Once it was recorded, the reference's values were handed on in its place.
  bool pinned : 1 = false;
  /// It is saved state, such as a weight or an optimizer's moment, and no step of a computation.
  bool in_checkpoint : 1 = false;
  /// Its place in Run::noise, counted from 1, or 0 if none was measured.
  std::uint32_t noise : 24 = 0;

  [[nodiscard]] PassId pass() const { return {batch, rank}; }
  [[nodiscard]] TensorId id() const { return {pass(), name, call}; }
  [[nodiscard]] FrameId frame() const { return {pass(), layer, call, is_gradient(role)}; }

  [[nodiscard]] bool has_values() const { return static_cast<bool>(location); }
  /// Null unless it has values.
  [[nodiscard]] std::shared_ptr<const Source> source() const {
    return location ? location.store->array_at(location.offset, shape, size_of(*dtype)) : nullptr;
  }
  /// The size of its values once decoded; 0 if it has none.
  [[nodiscard]] std::uint64_t bytes() const {
    return recorded || error ? 0 : element_count(shape) * size_of(*dtype);
  }

  void fail(Message message) {
    location = {};
    statistics = {};
    recorded = false;
    error = std::make_shared<const Message>(std::move(message));
  }
};

}  // namespace numcheck
