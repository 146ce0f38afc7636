#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace numcheck {

/// How the first flagged tensor came to be so.
enum class Cause : std::uint8_t { created, between, input, weight, unknown };

std::string_view name_of(Cause cause);

/// The first flagged tensor. Its numbers are positions in Run::tensors.
struct FirstCause {
  std::size_t tensor = 0;
  Cause cause = Cause::unknown;
  /// The last sound result before it.
  std::optional<std::size_t> previous;
  /// Whether the order is known well enough to say that no other came first.
  bool certain = false;
};

}  // namespace numcheck
