#pragma once

// Test values, and a decoder written from the formats' definitions that shares no code with ours.

#include <cmath>
#include <cstring>
#include <vector>

#include <doctest/doctest.h>

#include "numcheck/compute.hpp"
#include "numcheck/dtype.hpp"

namespace numcheck::test {

using Bytes = std::vector<std::byte>;

struct Decoded {
  Number value;
  bool subnormal = false;
};

inline Decoded decode_bits(std::uint64_t bits, int exponent_bits, int mantissa_bits, int bias) {
  const std::uint64_t mantissa = bits & ((std::uint64_t{1} << mantissa_bits) - 1);
  const int exponent = static_cast<int>(bits >> mantissa_bits) & ((1 << exponent_bits) - 1);
  const Number fraction = std::ldexp(static_cast<Number>(mantissa), -mantissa_bits);
  const Number size =
      exponent == 0 ? std::ldexp(fraction, 1 - bias) : std::ldexp(1 + fraction, exponent - bias);
  return {(bits >> (exponent_bits + mantissa_bits) & 1) != 0 ? -size : size,
          exponent == 0 && mantissa != 0};
}

inline Decoded decode_ieee(std::uint64_t bits, int exponent_bits, int mantissa_bits) {
  const int bias = (1 << (exponent_bits - 1)) - 1;
  const Decoded plain = decode_bits(bits, exponent_bits, mantissa_bits, bias);
  const Number first_special = std::ldexp(Number{1}, bias + 1);
  if (std::abs(plain.value) < first_special) return plain;
  return {std::abs(plain.value) == first_special ? plain.value * INFINITY : NAN};
}

inline Decoded decode(DType type, const std::byte* values, std::size_t index) {
  std::uint64_t bits = 0;
  std::memcpy(&bits, values + index * size_of(type), size_of(type));
  switch (type) {
    case DType::f64: return decode_ieee(bits, 11, 52);
    case DType::f32: return decode_ieee(bits, 8, 23);
    case DType::f16: return decode_ieee(bits, 5, 10);
    case DType::bf16: return decode_ieee(bits, 8, 7);
    case DType::e5m2: return decode_ieee(bits, 5, 2);
    case DType::e4m3fn: return (bits & 0x7F) == 0x7F ? Decoded{NAN} : decode_bits(bits, 4, 3, 7);
    case DType::e4m3fnuz: return bits == 0x80 ? Decoded{NAN} : decode_bits(bits, 4, 3, 8);
    case DType::e5m2fnuz: return bits == 0x80 ? Decoded{NAN} : decode_bits(bits, 5, 2, 16);
    case DType::i8: return {static_cast<Number>(static_cast<std::int8_t>(bits))};
    case DType::i16: return {static_cast<Number>(static_cast<std::int16_t>(bits))};
    case DType::i32: return {static_cast<Number>(static_cast<std::int32_t>(bits))};
    case DType::i64: return {static_cast<Number>(static_cast<std::int64_t>(bits))};
    case DType::boolean: return {bits != 0 ? 1.0L : 0.0L};
    default: return {static_cast<Number>(bits)};
  }
}

template <class T>
Bytes bytes_of(const std::vector<T>& values) {
  Bytes bytes(values.size() * sizeof(T));
  std::memcpy(bytes.data(), values.data(), bytes.size());
  return bytes;
}

inline std::vector<DType> real_types() {
  std::vector<DType> types(static_cast<std::size_t>(DType::c64));
  for (std::size_t i = 0; i < types.size(); ++i) types[i] = static_cast<DType>(i);
  return types;
}

/// Runs `check` with each SIMD target in force.
template <class Check>
void on_every_target(const Check& check) {
  for (const std::string& target : simd_targets()) {
    CAPTURE(target);
    use_simd_target(target);
    REQUIRE(current_simd_target() == target);
    check();
  }
  use_simd_target("auto");
}

}  // namespace numcheck::test
