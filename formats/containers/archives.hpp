#pragma once

#include <cstdint>

#include "formats/containers/container.hpp"

namespace numcheck {

enum class Packed : std::uint8_t { tensors, no_tensors, unknown_binary, too_large, corrupt };

/// Whether a file starts as a tar archive or as compressed data does.
bool is_archive(std::string_view head);

/// Judges a member by its name and its first bytes.
using HoldsTensors = bool (*)(std::string_view name, std::string_view head);

/// What such a file holds.
Packed look_into_archive(const Probe& probe, HoldsTensors holds_tensors);

}  // namespace numcheck
