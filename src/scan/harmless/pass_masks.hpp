#pragma once

#include <span>

#include "src/classify/padding.hpp"

namespace numcheck {

/// The tensors of one batch on one rank, as rising positions in Run::tensors.
using Pass = std::span<const std::size_t>;

/// The padding that a pass's masks of this name mark. Its tensors must have been measured.
std::vector<PaddingMask> read_pass_masks(const Run& run, Pass pass, const std::string& name);

/// Whether a tensor of this name is a mask, or may be one whose values are not at hand.
bool has_padding_mask(const Run& run, const std::string& name);

}  // namespace numcheck
