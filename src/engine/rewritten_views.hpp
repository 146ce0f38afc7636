#pragma once

// Views whose values are changed as they are read.

#include <memory>
#include <vector>

#include "src/engine/views.hpp"

namespace numcheck {

/// A flag for each token of a batch.
using RowSet = std::vector<bool>;

/// With zeros in the rows of `rows`. An element's row is the dot product of its position and
/// `strides`.
View with_rows_zeroed(const View& view, std::shared_ptr<const RowSet> rows, Shape strides);

/// As f32, each value times the factor of its block. `factors` are in C order.
View scaled_by_block(const View& view, std::vector<double> factors, Shape block);

/// An additive mask as flags: `where_masked` for the values that hide a score, its opposite for 0.
View as_flags(const View& view, bool where_masked);

/// Calls visit(position, start, length) for each stretch of `box` along its fastest axis, where
/// `start` counts the elements that are stored before it.
void for_each_stretch(const Box& box, const AxisOrder& order,
                      FunctionRef<void(const Shape&, std::uint64_t, std::uint64_t)> visit);

}  // namespace numcheck
