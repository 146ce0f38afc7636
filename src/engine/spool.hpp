#pragma once

#include <memory>

#include "src/engine/views.hpp"

namespace numcheck {

/// Reads all of `view` into a nameless file in $TMPDIR, from which any box can then be had cheaply.
/// Boxes come in the view's own storage order. Throws Error.
std::unique_ptr<Reader> spool(const View& view);

}  // namespace numcheck
