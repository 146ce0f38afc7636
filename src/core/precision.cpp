#include "numcheck/precision.hpp"

#include <algorithm>

#include "numcheck/error.hpp"
#include "src/base/text.hpp"

namespace numcheck {
namespace {

constexpr std::array<std::string_view, 9> kNames = {"f64",  "f32",  "tf32", "f16", "bf16",
                                                    "int8", "e4m3", "e5m2", "int4"};

}  // namespace

std::string_view name_of(Precision precision) {
  return kNames.at(static_cast<std::size_t>(precision));
}

Precision precision_of(DType type) {
  switch (component_of(type)) {
    case DType::f32: return Precision::f32;
    case DType::f16: return Precision::f16;
    case DType::bf16: return Precision::bf16;
    case DType::e4m3fn:
    case DType::e4m3fnuz: return Precision::e4m3;
    case DType::e5m2:
    case DType::e5m2fnuz: return Precision::e5m2;
    default: return Precision::f64;
  }
}

Precision parse_precision(std::string_view text) {
  const std::string lower = to_lower(text);
  if (const auto* name = std::ranges::find(kNames, lower); name != kNames.end())
    return static_cast<Precision>(name - kNames.begin());
  if (lower == "fp8") return Precision::e4m3;
  if (const auto type = parse_dtype(text); type && is_float(*type)) return precision_of(*type);
  throw Error("'{}' is not one of f64, f32, tf32, f16, bf16, int8, int4 and the fp8 types", text);
}

}  // namespace numcheck
