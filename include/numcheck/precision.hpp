#pragma once

#include "numcheck/dtype.hpp"

namespace numcheck {

/// What a run computes in, from the finest to the coarsest.
enum class Precision : std::uint8_t { f64, f32, tf32, f16, bf16, e4m3, e5m2 };

std::string_view name_of(Precision precision);
Precision precision_of(DType type);

struct TensorPrecision {
  Precision stored = Precision::f64;
  /// Absent if its values are too few or too plain to tell.
  std::optional<Precision> computed;
};

}  // namespace numcheck
