#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <string_view>

namespace numcheck {

/// Holds every value of every dtype exactly, and the square of any of them without overflow.
using Number = long double;
static_assert(std::numeric_limits<Number>::digits >= 64);

// clang-format off
enum class DType : std::uint8_t {
  f64, f32, f16, bf16, e4m3fn, e4m3fnuz, e5m2, e5m2fnuz,
  i8, i16, i32, i64, u8, u16, u32, u64, boolean, c64, c128,
};
// clang-format on

inline constexpr std::array kFloatTypes = {DType::f64,  DType::f32,     DType::f16,
                                           DType::bf16, DType::e4m3fn,  DType::e4m3fnuz,
                                           DType::e5m2, DType::e5m2fnuz};

/// How a float type spends its bits.
struct FloatFormat {
  enum class Specials : std::uint8_t {
    ieee,               ///< The top exponent holds Inf and NaN.
    all_ones_nan,       ///< No Inf; only the top magnitude is NaN.
    negative_zero_nan,  ///< No Inf and no -0; that pattern is NaN.
  };
  int exponent_bits;
  int mantissa_bits;
  int bias;
  Specials specials;

  [[nodiscard]] constexpr std::uint64_t sign_bit() const {
    return std::uint64_t{1} << (exponent_bits + mantissa_bits);
  }
  [[nodiscard]] constexpr std::uint64_t min_normal_bits() const {
    return std::uint64_t{1} << mantissa_bits;
  }
  [[nodiscard]] constexpr std::uint64_t max_finite_bits() const {
    if (specials == Specials::ieee) return sign_bit() - min_normal_bits() - 1;
    return sign_bit() - (specials == Specials::all_ones_nan ? 2 : 1);
  }
};

constexpr bool is_float(DType type) { return type <= DType::e5m2fnuz; }
constexpr bool is_fp8(DType type) { return type >= DType::e4m3fn && type <= DType::e5m2fnuz; }
constexpr bool is_complex(DType type) { return type == DType::c64 || type == DType::c128; }
constexpr bool is_integral(DType type) { return type >= DType::i8 && type <= DType::boolean; }

/// The type of a complex number's two parts; any other type is its own component.
constexpr DType component_of(DType type) {
  if (type == DType::c64) return DType::f32;
  return type == DType::c128 ? DType::f64 : type;
}
constexpr std::size_t components_in(DType type) { return is_complex(type) ? 2 : 1; }

/// `type` must satisfy is_float.
constexpr FloatFormat float_format(DType type) {
  using Specials = FloatFormat::Specials;
  switch (type) {
    case DType::f32: return {8, 23, 127, Specials::ieee};
    case DType::f16: return {5, 10, 15, Specials::ieee};
    case DType::bf16: return {8, 7, 127, Specials::ieee};
    case DType::e4m3fn: return {4, 3, 7, Specials::all_ones_nan};
    case DType::e4m3fnuz: return {4, 3, 8, Specials::negative_zero_nan};
    case DType::e5m2: return {5, 2, 15, Specials::ieee};
    case DType::e5m2fnuz: return {5, 2, 16, Specials::negative_zero_nan};
    default: return {11, 52, 1023, Specials::ieee};
  }
}

std::size_t size_of(DType type);
std::string_view name_of(DType type);
/// Takes our names and the NumPy, ml_dtypes and torch spellings.
std::optional<DType> parse_dtype(std::string_view text);
/// All of our names, for messages.
std::string dtype_names();
std::optional<DType> integer_type(bool is_signed, std::size_t size);

/// The value of one bit pattern of a float type.
double decode_float(DType type, std::uint64_t bits);
/// Element `index` of native-order values, which need not be aligned. Not for complex types.
Number load_value(DType type, const std::byte* values, std::size_t index);

double max_finite(DType type);
/// The least magnitude that rounding to nearest takes past max_finite.
Number overflow_threshold(DType type);
/// The greatest magnitude that rounding to nearest takes to zero.
Number underflow_threshold(DType type);

}  // namespace numcheck
