#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <vector>

#include "src/kernels/differences.hpp"

namespace numcheck {
namespace {

constexpr std::size_t kBatch = 512;

template <class T>
T load(const std::byte* bytes, std::size_t index) {
  T value;
  std::memcpy(&value, bytes + index * sizeof(T), sizeof(T));
  return value;
}

template <class T>
void widen_as(const std::byte* bytes, std::size_t count, double* into) {
  for (std::size_t i = 0; i < count; ++i) into[i] = static_cast<double>(load<T>(bytes, i));
}

template <DType Type, class Bits>
void widen_by_table(const std::byte* bytes, std::size_t count, double* into) {
  static const std::vector<float> table = [] {
    std::vector<float> values(std::size_t{1} << (8 * sizeof(Bits)));
    for (std::size_t i = 0; i < values.size(); ++i)
      values[i] = static_cast<float>(decode_float(Type, i));
    return values;
  }();
  for (std::size_t i = 0; i < count; ++i) into[i] = table[load<Bits>(bytes, i)];
}

class OneByOne {
 public:
  OneByOne(DType ref_type, DType other_type, const CompareOptions& options)
      : ref_type_(ref_type), other_type_(other_type), options_(options) {
    options_.masks_agree = options.masks_agree && is_float(ref_type) && is_float(other_type);
  }

  void add(Number a, Number unscaled) {
    const std::uint64_t at = result.count++;
    if (options_.masks_agree && a < 0 && unscaled < 0 &&
        masks_agree(a, ref_type_, unscaled, other_type_)) {
      result.masks_differ = result.masks_differ || a != unscaled;
      return;
    }
    // Rounded as the vector kernel and NumPy round it.
    const Number b =
        options_.scale == 1 ? unscaled : static_cast<double>(unscaled) * options_.scale;
    if (!std::isfinite(a) || !std::isfinite(b)) {
      if (a != b) add_mismatch(result.non_finite_mismatches, at);
      return;
    }
    const Number d = b - a;
    const Number size = std::abs(d);
    if (options_.masks_agree && size > 1e38L &&
        (is_lowest(a, ref_type_) || is_lowest(b, other_type_))) {
      return add_mismatch(result.mask_mismatches, at);
    }
    ++result.compared;
    result.ref_zeros += a == 0 ? 1 : 0;
    result.aa += a * a;
    result.bb += b * b;
    result.dd += d * d;
    result.ad += a * d;
    result.abs_a += std::abs(a);
    result.abs_d += size;
    result.growth += std::abs(b) - std::abs(a);
    result.excess = std::max(result.excess, size - kOwnShare * std::abs(a));
    if (size > result.max_abs) {
      result.max_abs = size;
      result.worst = at;
    }
    if (const std::optional<Tolerance>& tolerance = options_.tolerance) {
      result.violates_tolerance =
          result.violates_tolerance ||
          static_cast<double>(size) >
              tolerance->atol + tolerance->rtol * static_cast<double>(std::abs(a));
    }
    result.ref_bits.add(static_cast<double>(a));
    result.other_bits.add(static_cast<double>(unscaled));
  }

  void add_nan(bool on_both_sides) {
    if (!on_both_sides) add_mismatch(result.non_finite_mismatches, result.count);
    result.shared_nans += on_both_sides ? 1 : 0;
    ++result.count;
  }

  Differences result;

 private:
  void add_mismatch(std::uint64_t& total, std::uint64_t at) {
    ++total;
    result.first_mismatch = std::min(result.first_mismatch, at);
  }

  DType ref_type_;
  DType other_type_;
  CompareOptions options_;
};

}  // namespace

void widen(Values values, std::size_t count, double* into) {
  const std::byte* bytes = values.bytes;
  switch (values.type) {
    case DType::f64: return widen_as<double>(bytes, count, into);
    case DType::f32: return widen_as<float>(bytes, count, into);
    case DType::f16: return widen_by_table<DType::f16, std::uint16_t>(bytes, count, into);
    case DType::bf16: return widen_by_table<DType::bf16, std::uint16_t>(bytes, count, into);
    case DType::e4m3fn: return widen_by_table<DType::e4m3fn, std::uint8_t>(bytes, count, into);
    case DType::e4m3fnuz: return widen_by_table<DType::e4m3fnuz, std::uint8_t>(bytes, count, into);
    case DType::e5m2: return widen_by_table<DType::e5m2, std::uint8_t>(bytes, count, into);
    case DType::e5m2fnuz: return widen_by_table<DType::e5m2fnuz, std::uint8_t>(bytes, count, into);
    case DType::i8: return widen_as<std::int8_t>(bytes, count, into);
    case DType::i16: return widen_as<std::int16_t>(bytes, count, into);
    case DType::i32: return widen_as<std::int32_t>(bytes, count, into);
    case DType::i64: return widen_as<std::int64_t>(bytes, count, into);
    case DType::u8: return widen_as<std::uint8_t>(bytes, count, into);
    case DType::u16: return widen_as<std::uint16_t>(bytes, count, into);
    case DType::u32: return widen_as<std::uint32_t>(bytes, count, into);
    case DType::u64: return widen_as<std::uint64_t>(bytes, count, into);
    default:
      for (std::size_t i = 0; i < count; ++i) into[i] = bytes[i] == std::byte{0} ? 0 : 1;
  }
}

Differences compare_one_by_one(Values ref, Values other, std::size_t count,
                               const CompareOptions& options) {
  OneByOne comparison(ref.type, other.type, options);
  std::array<double, kBatch> a{};
  std::array<double, kBatch> b{};
  const auto exactly = [](Values values, std::size_t index, double widened) {
    return std::abs(widened) >= 0x1p53 && is_integral(values.type)
               ? load_value(values.type, values.bytes, index)
               : widened;
  };
  for (std::size_t done = 0; done < count; done += kBatch) {
    const std::size_t size = std::min(kBatch, count - done);
    widen(ref.from(done), size, a.data());
    widen(other.from(done), size, b.data());
    for (std::size_t i = 0; i < size; ++i) {
      // After a blow-up there is little else, and extended precision is very slow on NaN.
      if (std::isnan(a[i]) || std::isnan(b[i])) {
        comparison.add_nan(std::isnan(a[i]) == std::isnan(b[i]));
      } else {
        comparison.add(exactly(ref, done + i, a[i]), exactly(other, done + i, b[i]));
      }
    }
  }
  return comparison.result;
}

}  // namespace numcheck
