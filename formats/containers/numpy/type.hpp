#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "formats/containers/container.hpp"
#include "formats/store/strided.hpp"

namespace numcheck {

/// A type string of NumPy's, such as "<f4".
struct NumpyType {
  enum class Kind : std::uint8_t { numeric, opaque, unsupported, object, not_numeric };

  Kind kind = Kind::not_numeric;
  std::optional<DType> dtype;
  std::uint64_t size = 0;
  bool big_endian = false;

  /// Gives `entry` this type. Throws Error unless it is numeric or opaque.
  Element apply_to(Entry& entry) const;
};

/// Absent if `text` is no such string.
std::optional<NumpyType> parse_numpy_type(std::string_view text);

}  // namespace numcheck
