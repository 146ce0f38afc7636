#include "numcheck/dtype.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>

#include "src/base/text.hpp"

static_assert(std::endian::native == std::endian::little, "only little-endian hosts are supported");

namespace numcheck {
namespace {

struct Description {
  std::string_view name;
  std::size_t size;
  std::string_view other_names;
};

// In the order of DType. NumPy's byte-counting codes are left out: its "i8" is our i64.
constexpr std::array<Description, 19> kTypes = {{
    {"f64", 8, "float64 fp64 double"},
    {"f32", 4, "float32 fp32 float single"},
    {"f16", 2, "float16 fp16 half"},
    {"bf16", 2, "bfloat16"},
    {"e4m3fn", 1, "float8_e4m3fn f8_e4m3 fp8_e4m3 fp8_e4m3fn e4m3"},
    {"e4m3fnuz", 1, "float8_e4m3fnuz f8_e4m3fnuz"},
    {"e5m2", 1, "float8_e5m2 f8_e5m2 fp8_e5m2"},
    {"e5m2fnuz", 1, "float8_e5m2fnuz f8_e5m2fnuz"},
    {"i8", 1, "int8"},
    {"i16", 2, "int16 short"},
    {"i32", 4, "int32"},
    {"i64", 8, "int64 long"},
    {"u8", 1, "uint8"},
    {"u16", 2, "uint16"},
    {"u32", 4, "uint32"},
    {"u64", 8, "uint64"},
    {"bool", 1, "bool_"},
    {"c64", 8, "complex64 cfloat"},
    {"c128", 16, "complex128 cdouble"},
}};

template <class T>
T load(const std::byte* values, std::size_t index) {
  T value;
  std::memcpy(&value, values + index * sizeof(T), sizeof(T));
  return value;
}

/// 2 to a power within the range of normal doubles.
double power_of_two(int exponent) {
  return std::bit_cast<double>(static_cast<std::uint64_t>(exponent + 1023) << 52);
}

}  // namespace

std::size_t size_of(DType type) { return kTypes[static_cast<std::size_t>(type)].size; }

std::string_view name_of(DType type) { return kTypes[static_cast<std::size_t>(type)].name; }

std::optional<DType> parse_dtype(std::string_view text) {
  const std::string lowered = to_lower(text);
  std::string_view name = lowered;
  for (const std::string_view module : {"torch.", "numpy.", "np.", "jnp.", "ml_dtypes."}) {
    if (name.starts_with(module)) name.remove_prefix(module.size());
  }
  for (std::size_t i = 0; i < kTypes.size(); ++i) {
    if (name == kTypes[i].name) return static_cast<DType>(i);
  }
  for (std::size_t i = 0; i < kTypes.size(); ++i) {
    for (const std::string_view other : split(kTypes[i].other_names, ' ')) {
      if (name == other) return static_cast<DType>(i);
    }
  }
  return std::nullopt;
}

std::string dtype_names() {
  std::string names;
  for (const Description& type : kTypes) names.append(names.empty() ? "" : " ").append(type.name);
  return names;
}

std::optional<DType> integer_type(bool is_signed, std::size_t size) {
  if (!std::has_single_bit(size) || size > 8) return std::nullopt;
  return static_cast<DType>(static_cast<int>(is_signed ? DType::i8 : DType::u8) +
                            std::countr_zero(size));
}

double decode_float(DType type, std::uint64_t bits) {
  if (type == DType::f64) return std::bit_cast<double>(bits);
  using Specials = FloatFormat::Specials;
  const FloatFormat format = float_format(type);
  const std::uint64_t magnitude = bits & (format.sign_bit() - 1);
  const double sign = (bits & format.sign_bit()) != 0 ? -1 : 1;
  if (format.specials == Specials::negative_zero_nan && bits == format.sign_bit()) return NAN;
  if (magnitude > format.max_finite_bits()) {
    const bool inf = format.specials == Specials::ieee && magnitude == format.max_finite_bits() + 1;
    return inf ? sign * INFINITY : NAN;
  }
  const int exponent = static_cast<int>(magnitude >> format.mantissa_bits);
  const std::uint64_t mantissa =
      (magnitude & (format.min_normal_bits() - 1)) + (exponent > 0 ? format.min_normal_bits() : 0);
  return sign * static_cast<double>(mantissa) *
         power_of_two(std::max(exponent, 1) - format.bias - format.mantissa_bits);
}

Number load_value(DType type, const std::byte* values, std::size_t index) {
  switch (type) {
    case DType::f64: return load<double>(values, index);
    case DType::f32: return load<float>(values, index);
    case DType::f16:
    case DType::bf16: return decode_float(type, load<std::uint16_t>(values, index));
    case DType::i8: return load<std::int8_t>(values, index);
    case DType::i16: return load<std::int16_t>(values, index);
    case DType::i32: return load<std::int32_t>(values, index);
    case DType::i64: return load<std::int64_t>(values, index);
    case DType::u8: return load<std::uint8_t>(values, index);
    case DType::u16: return load<std::uint16_t>(values, index);
    case DType::u32: return load<std::uint32_t>(values, index);
    case DType::u64: return load<std::uint64_t>(values, index);
    case DType::boolean: return load<std::uint8_t>(values, index) != 0 ? 1 : 0;
    default: return decode_float(type, load<std::uint8_t>(values, index));
  }
}

double max_finite(DType type) { return decode_float(type, float_format(type).max_finite_bits()); }

Number overflow_threshold(DType type) {
  const std::uint64_t top = float_format(type).max_finite_bits();
  const Number largest = decode_float(type, top);
  const Number halfway = largest + (largest - decode_float(type, top - 1)) / 2;
  // Ties go to the even pattern, which for e4m3fn is the largest value itself.
  return top % 2 == 0 ? std::nextafter(halfway, Number{INFINITY}) : halfway;
}

Number underflow_threshold(DType type) { return Number{decode_float(type, 1)} / 2; }

}  // namespace numcheck
