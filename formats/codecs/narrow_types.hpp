#pragma once

// Types of 8 bits or fewer that have no DType. They are read as f32, which holds all their values.

#include <cstdint>
#include <optional>
#include <string_view>

#include "formats/store/bytes.hpp"

namespace numcheck {

enum class NarrowType : std::uint8_t { e8m0, e2m1, e2m3, e3m2, i4, u4, i2, u2 };

/// Takes the names of ml_dtypes, such as "float4_e2m1fn".
std::optional<NarrowType> parse_narrow_type(std::string_view name);
unsigned bits_of(NarrowType type);
/// `code` is in the low bits.
float decode_narrow(NarrowType type, std::uint8_t code);

/// How many bytes `count` values take without gaps.
std::uint64_t packed_size(NarrowType type, std::uint64_t count);

/// For `codes` that have a byte each.
Location narrow_array(std::shared_ptr<const Source> codes, NarrowType type);
/// For a 4-bit type, and `pairs` of any layout in which a byte holds two neighbours in a row.
/// Doubles the last axis of `shape`, which is theirs.
Location paired_array(std::shared_ptr<const Source> pairs, Shape& shape, NarrowType type);
/// For values in C order without gaps, the first in the lowest bits. Throws Error if they do not
/// fit `range`.
Location packed_array(const ByteRange& range, const Shape& shape, NarrowType type);

}  // namespace numcheck
