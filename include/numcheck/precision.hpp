#pragma once

#include "numcheck/dtype.hpp"

namespace numcheck {

/// What a run computes in, from the finest to the coarsest.
enum class Precision : std::uint8_t { f64, f32, tf32, f16, bf16, int8, e4m3, e5m2, int4 };

/// Whether it is a way to store some tensors, rather than to compute all of them.
constexpr bool is_quantized(Precision precision) { return precision > Precision::bf16; }

std::string_view name_of(Precision precision);
Precision precision_of(DType type);
/// Takes those names, "fp8", and any name of a float type. Throws Error otherwise.
Precision parse_precision(std::string_view text);

struct TensorPrecision {
  Precision stored = Precision::f64;
  /// Absent if its values are too few or too plain to tell.
  std::optional<Precision> computed;
};

}  // namespace numcheck
