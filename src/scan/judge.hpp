#pragma once

#include "numcheck/scan.hpp"

namespace numcheck {

/// A tensor of unknown type counts, since logs record only floats.
bool holds_floats(const Tensor& tensor);

bool is_attention_mask(const Tensor& tensor, const Figures& figures);

bool allowance_covers(const Allowance& allowance, const Tensor& tensor);

/// Sorts one tensor's flaws into findings and allowed ones.
Checked judge(const Tensor& tensor, Figures figures, const ScanOptions& options);

}  // namespace numcheck
