#pragma once

#include <cstddef>

#include "formats/store/bytes.hpp"

namespace numcheck::pickle {

/// What a pickle has made so far.
struct Counts {
  std::size_t nodes = 0;
  std::size_t values = 0;
};

/// Throws Error if that is too much.
void require_within_limits(const Counts& counts);

/// The same for a whole pickle, whose next opcode starts `rest`. This only counts, so that refusing
/// a pickle does not take all the memory that the limits allow.
void require_rest_within_limits(const ByteRange& rest, Counts counts);

}  // namespace numcheck::pickle
