#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace numcheck {

/// The Python literals that occur in .npy headers.
struct Literal {
  enum class Kind : std::uint8_t { none, boolean, integer, string, sequence, dict };

  Kind kind = Kind::none;
  std::uint64_t number = 0;
  std::string text;  ///< UTF-8.
  /// A tuple's or list's items, or a dict's keys and values in turn.
  std::vector<Literal> items;

  /// The value of a dict's `key`, or null.
  [[nodiscard]] const Literal* find(std::string_view key) const;
};

/// Throws Error, saying what was expected and where. `latin1` gives the encoding; otherwise UTF-8.
Literal parse_python_literal(std::string_view source, bool latin1);

}  // namespace numcheck
