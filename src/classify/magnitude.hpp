#pragma once

#include "numcheck/tensor.hpp"

namespace numcheck {

/// The largest magnitude among its finite values, leaving out the constant that hides masked
/// scores.
Number magnitude_of(const Tensor& tensor, const Statistics& statistics);

}  // namespace numcheck
