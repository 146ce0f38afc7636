#include <doctest/doctest.h>

#include "src/classify/precision.hpp"
#include "src/diff/precision.hpp"

namespace numcheck::test {
namespace {

/// Values that need all of so many bits of mantissa.
UsedBits using_bits(int count) {
  UsedBits used;
  used.add(1 + std::ldexp(1, -count));
  return used;
}

std::optional<Precision> computed(DType type, int bits, int facing_bits, std::uint64_t count) {
  return precision_of_values(type, using_bits(bits), using_bits(facing_bits), count).computed;
}

/// NEW's precision, where `narrow` of its `count` f32 tensors hold bf16 values.
SidePrecision inferred(int count, int narrow, Role role = Role::output, bool differs = true) {
  std::vector<Pair> pairs(count, {.error = Measures()});
  for (int i = 0; i < count; ++i) {
    pairs[i].evidence = {.ref = {Precision::f32, Precision::f32},
                         .other = {Precision::f32, i < narrow ? Precision::bf16 : Precision::f32},
                         .role = role,
                         .holds_floats = true,
                         .differs = differs};
  }
  return infer_precision(pairs, &PairEvidence::other);
}

}  // namespace

TEST_CASE("unused bits show a narrower type than the stored one") {
  CHECK(computed(DType::f32, 7, 7, 100) == Precision::bf16);
  CHECK(computed(DType::f32, 10, 10, 100) == Precision::f16);
  CHECK(computed(DType::f64, 23, 52, 100) == Precision::f32);
  CHECK(computed(DType::bf16, 3, 3, 100) == Precision::bf16);
}

TEST_CASE("few or plain values show nothing, unless the other side has many more bits") {
  CHECK(!computed(DType::f32, 7, 7, 4));
  CHECK(!computed(DType::f32, 2, 23, 100));
  CHECK(computed(DType::f32, 7, 23, 4) == Precision::bf16);
  CHECK(!precision_of_statistics(DType::f32, {.min = 0, .max = 127}).computed);
  CHECK(precision_of_statistics(DType::f32, {.min = 0, .max = 1 + 0x1p-7}).computed ==
        Precision::bf16);
}

TEST_CASE("a run is as coarse as a fair share of its tensors") {
  CHECK(inferred(100, 2).compute == Precision::f32);
  CHECK(inferred(100, 50).compute == Precision::bf16);
  CHECK(inferred(100, 50).mixed);
  CHECK(!inferred(100, 100).mixed);
  CHECK(inferred(100, 100, Role::output, false).compute == Precision::f32);
  CHECK(inferred(10, 10, Role::weight).weights == Precision::bf16);
}

}  // namespace numcheck::test
