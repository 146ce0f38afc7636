#pragma once

#include <memory>

#include "numcheck/source.hpp"

namespace numcheck {

/// Reads all of `source` into a nameless file in $TMPDIR, from which any box can then be had
/// cheaply. Boxes come in its own storage order. Throws Error.
std::unique_ptr<Reader> spool(const Source& source, const Shape& shape, std::size_t size);

}  // namespace numcheck
