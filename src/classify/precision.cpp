#include "src/classify/precision.hpp"

#include <algorithm>
#include <bit>

namespace numcheck {
namespace {

int bits_used(const UsedBits& used) { return 52 - std::min(52, std::countr_zero(used.mantissas)); }

Precision narrowest_with(int bits) {
  if (bits <= 7) return Precision::bf16;
  if (bits <= 10) return Precision::f16;
  return bits <= 23 ? Precision::f32 : Precision::f64;
}

/// Few bits are `telling` if they are unlikely to be few by chance.
TensorPrecision infer(DType type, const UsedBits& used, bool telling) {
  const Precision stored = precision_of(type);
  // Masks, counts and constants use few bits in any precision.
  if (used.has_fractions && (telling || bits_used(used) > 20)) {
    return {stored, std::max(stored, narrowest_with(bits_used(used)))};
  }
  return {stored, stored > Precision::f32 ? std::optional(stored) : std::nullopt};
}

}  // namespace

TensorPrecision precision_of_values(DType type, const UsedBits& used, const UsedBits& facing,
                                    std::uint64_t count) {
  const int bits = bits_used(used);
  const bool fills_a_type = count >= 16 && (bits == 7 || bits == 10);
  const bool was_rounded = bits >= 5 && bits_used(facing) >= bits + (count < 4 ? 12 : 8);
  return infer(type, used, fills_a_type || was_rounded);
}

TensorPrecision precision_of_statistics(DType type, const Statistics& statistics) {
  UsedBits used;
  for (const Number value :
       {statistics.min, statistics.max, statistics.abs_min, statistics.abs_max}) {
    if (is_known(value)) used.add(static_cast<double>(value));
  }
  return infer(type, used, bits_used(used) >= 5);
}

}  // namespace numcheck
