#pragma once

// Who a tensor is. Every stage that looks tensors up does so by these keys.

#include <cstdint>
#include <optional>

#include "numcheck/name.hpp"
#include "src/base/hash.hpp"

namespace numcheck {

/// A batch or a rank, which a dump need not give. As std::optional, in half the room.
class Label {
 public:
  Label() = default;
  Label(std::nullopt_t /*none*/) {}
  Label(std::int64_t number) : number_(number) {}
  Label(std::optional<std::int64_t> number) : number_(number.value_or(kNone)) {}

  [[nodiscard]] bool has_value() const { return number_ != kNone; }
  explicit operator bool() const { return has_value(); }
  std::int64_t operator*() const { return number_; }
  [[nodiscard]] std::int64_t value_or(std::int64_t other) const {
    return has_value() ? number_ : other;
  }
  void reset() { number_ = kNone; }

  /// An absent label comes before all others.
  auto operator<=>(const Label&) const = default;
  [[nodiscard]] std::size_t hash() const { return hash_of(number_); }
  void serialize(auto& archive) { archive(number_); }

 private:
  static constexpr std::int64_t kNone = INT64_MIN;

  std::int64_t number_ = kNone;
};

/// One batch on one rank.
struct PassId {
  Label batch, rank;

  auto operator<=>(const PassId&) const = default;
  [[nodiscard]] std::size_t hash() const { return hash_of(*batch, *rank); }
};

/// No two tensors of a run share one.
struct TensorId {
  PassId pass;
  Name name;
  std::uint32_t call = 0;

  /// What its copies on the other ranks share, and what it shares with itself in other batches.
  [[nodiscard]] TensorId on_any_rank() const { return {{pass.batch, {}}, name, call}; }
  [[nodiscard]] TensorId in_any_batch() const { return {{{}, pass.rank}, name, call}; }

  bool operator==(const TensorId&) const = default;
  [[nodiscard]] std::size_t hash() const { return hash_of(pass.hash(), name, call); }
};

/// One call of one layer, forward or backward.
struct FrameId {
  PassId pass;
  Name layer;
  std::uint32_t call = 0;
  bool backward = false;

  bool operator==(const FrameId&) const = default;
  [[nodiscard]] std::size_t hash() const { return hash_of(pass.hash(), layer, call, backward); }
};

}  // namespace numcheck
