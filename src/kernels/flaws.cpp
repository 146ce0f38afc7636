#include <bit>
#include <cstring>

#include "src/kernels/flaws.hpp"

namespace numcheck {
namespace {

/// The least magnitude pattern of `type` whose value passes `test`, which must be monotone. One
/// past the largest finite pattern if none does.
template <class Test>
std::uint64_t first_magnitude(DType type, Test test) {
  std::uint64_t low = 0;
  std::uint64_t high = float_format(type).max_finite_bits() + 1;
  while (low < high) {
    const std::uint64_t middle = low + (high - low) / 2;
    if (test(decode_float(type, middle))) {
      high = middle;
    } else {
      low = middle + 1;
    }
  }
  return low;
}

/// The patterns whose bits under `mask` lie from `low` to `high`.
struct PatternRange {
  std::uint64_t mask, low, high;
};

std::optional<PatternRange> patterns_with(Flaw flaw, const FloatFormat& format,
                                          const CastLimits& limits) {
  const bool has_inf = format.specials == FloatFormat::Specials::ieee;
  const std::uint64_t sign = format.sign_bit();
  const std::uint64_t top = format.max_finite_bits();
  const auto exactly = [](std::uint64_t bits) { return PatternRange{kNowhere, bits, bits}; };
  if (flaw == Flaw::nan) {
    if (format.specials == FloatFormat::Specials::negative_zero_nan) return exactly(sign);
    return PatternRange{sign - 1, top + (has_inf ? 2 : 1), sign - 1};
  }
  if (flaw == Flaw::pos_inf && has_inf) return exactly(top + 1);
  if (flaw == Flaw::neg_inf && has_inf) return exactly(sign + top + 1);
  if (flaw == Flaw::overflow && limits.overflow_from <= top) {
    return PatternRange{sign - 1, limits.overflow_from, top};
  }
  return std::nullopt;
}

template <class Bits>
std::uint64_t find_in(const std::byte* values, std::size_t count, const PatternRange& range) {
  for (std::size_t i = 0; i < count; ++i) {
    Bits bits;
    std::memcpy(&bits, values + i * sizeof bits, sizeof bits);
    if ((bits & range.mask) - range.low <= range.high - range.low) return i;
  }
  return kNowhere;
}

}  // namespace

CastLimits cast_limits(DType from, std::optional<DType> to) {
  if (!to || !is_float(from)) return {};
  const Number overflow = overflow_threshold(*to);
  const Number underflow = underflow_threshold(*to);
  return {first_magnitude(from, [&](double value) { return value >= overflow; }),
          first_magnitude(from, [&](double value) { return value > underflow; }) - 1};
}

std::uint64_t nearest_pattern(DType type, double value) {
  if (type == DType::f64) return std::bit_cast<std::uint64_t>(value);
  if (type == DType::f32) return std::bit_cast<std::uint32_t>(static_cast<float>(value));
  const FloatFormat format = float_format(type);
  const double size = std::abs(value);
  std::uint64_t bits = std::min(first_magnitude(type, [&](double v) { return v >= size; }),
                                format.max_finite_bits());
  if (bits > 0 && size - decode_float(type, bits - 1) < decode_float(type, bits) - size) --bits;
  return value < 0 && bits > 0 ? bits | format.sign_bit() : bits;
}

std::uint64_t find_flaw(DType type, const std::byte* values, std::size_t count, Flaw flaw,
                        const CastLimits& limits) {
  const auto range = patterns_with(flaw, float_format(type), limits);
  if (!range) return kNowhere;
  switch (size_of(type)) {
    case 1: return find_in<std::uint8_t>(values, count, *range);
    case 2: return find_in<std::uint16_t>(values, count, *range);
    case 4: return find_in<std::uint32_t>(values, count, *range);
    default: return find_in<std::uint64_t>(values, count, *range);
  }
}

}  // namespace numcheck
