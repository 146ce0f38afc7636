#pragma once

// Reading floats of any type, in code that the GPU and the host both run.

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>

#ifdef __CUDACC__
#define NUMCHECK_ANYWHERE __host__ __device__ __forceinline__
#else
#define NUMCHECK_ANYWHERE inline
#endif
#ifdef __CUDA_ARCH__
#define NUMCHECK_UNROLL _Pragma("unroll")
#else
#define NUMCHECK_UNROLL
#endif

namespace numcheck::gpu {

/// The threads that share a tile.
inline constexpr std::uint32_t kTileThreads = 256;
inline constexpr std::uint32_t kNotInTile = 0xFFFFFFFF;
/// The widest load that a thread can make.
inline constexpr std::size_t kPackBytes = 16;

template <class To, class From>
NUMCHECK_ANYWHERE To same_bits(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

template <class T>
NUMCHECK_ANYWHERE T lesser(T a, T b) {
  return b < a ? b : a;
}

template <class T>
NUMCHECK_ANYWHERE T greater(T a, T b) {
  return b > a ? b : a;
}

/// A float type as data, so that tensors of any types can share a launch.
struct Encoding {
  std::uint32_t size;
  /// For types of 1 and 2 bytes: what aligns their mantissa with a float's, and then their bias.
  std::uint32_t shift;
  float factor;
  std::uint64_t min_normal, max_finite;
  /// The magnitude of Inf, and a NaN that its magnitude does not give away. In a type that has
  /// none, they are patterns that change nothing.
  std::uint64_t inf, lone_nan;
};

/// One stored value, held in `Bits`.
template <class Bits>
struct Element {
  using Word = std::conditional_t<sizeof(Bits) == 8, std::uint64_t, std::uint32_t>;
  using Real = std::conditional_t<sizeof(Bits) == 8, double, float>;
  static constexpr Word kSign = Word{1} << (8 * sizeof(Bits) - 1);

  Word bits;

  [[nodiscard]] NUMCHECK_ANYWHERE Word magnitude() const { return bits & (kSign - 1); }
  [[nodiscard]] NUMCHECK_ANYWHERE bool is_negative() const { return bits >= kSign; }
  [[nodiscard]] NUMCHECK_ANYWHERE bool is_finite(const Encoding& type) const {
    return magnitude() <= static_cast<Word>(type.max_finite) &&
           bits != static_cast<Word>(type.lone_nan);
  }
  [[nodiscard]] NUMCHECK_ANYWHERE bool is_inf(const Encoding& type) const {
    return magnitude() == static_cast<Word>(type.inf);
  }
  [[nodiscard]] NUMCHECK_ANYWHERE Real finite_value(const Encoding& type) const {
    if constexpr (sizeof(Bits) >= 4) {
      return same_bits<Real>(bits);
    } else {
      const Word sign = (bits & kSign) << (32 - 8 * sizeof(Bits));
      return same_bits<float>(sign | magnitude() << type.shift) * type.factor;
    }
  }
  [[nodiscard]] NUMCHECK_ANYWHERE Real value(const Encoding& type) const {
    if (is_finite(type)) return finite_value(type);
    return is_inf(type) ? (is_negative() ? -INFINITY : INFINITY) : NAN;
  }
};

/// Neighbouring values, which a thread loads at once.
template <class Bits, std::uint32_t Count>
struct alignas(sizeof(Bits) * Count) Pack {
  Bits items[Count];

  /// `values` is aligned to kPackBytes, and padded to a multiple of it.
  static NUMCHECK_ANYWHERE Pack at(const std::byte* values, std::uint32_t index) {
#ifdef __CUDA_ARCH__
    return *reinterpret_cast<const Pack*>(values + index * sizeof(Bits));
#else
    Pack pack;
    memcpy(&pack, values + index * sizeof(Bits), sizeof pack);
    return pack;
#endif
  }
};

}  // namespace numcheck::gpu
