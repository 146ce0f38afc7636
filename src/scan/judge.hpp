#pragma once

#include "numcheck/scan.hpp"

namespace numcheck {

/// A tensor of unknown type counts, since logs record only floats.
bool holds_floats(const Tensor& tensor);

bool is_attention_mask(const Tensor& tensor, const Statistics& statistics);

bool allowance_covers(const Allowance& allowance, const Tensor& tensor);

/// Sorts one tensor's flaws into findings and allowed ones.
TensorCheck judge(const Tensor& tensor, Statistics statistics, const ScanOptions& options);

}  // namespace numcheck
