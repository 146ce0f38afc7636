#pragma once

#include <memory>
#include <vector>

#include "numcheck/source.hpp"

namespace numcheck {

struct Chunk {
  Box box;
  std::shared_ptr<const Source> source;
};

/// Throws Error unless the chunks cover `shape` exactly.
std::shared_ptr<const Source> joined(std::vector<Chunk> chunks, const Shape& shape,
                                     std::size_t size);

}  // namespace numcheck
