#pragma once

// Tensors that are made from others as they are read.

#include <functional>
#include <memory>

#include "numcheck/source.hpp"

namespace numcheck {

/// Turns `count` stored elements into as many of another kind.
using Convert = std::function<void(const std::byte* from, std::size_t count, std::byte* to)>;

/// `size` is that of the elements that `convert` makes.
std::shared_ptr<const Source> converted(std::shared_ptr<const Source> source, std::size_t size,
                                        Convert convert);

}  // namespace numcheck
