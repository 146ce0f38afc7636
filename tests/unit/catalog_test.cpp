// The small records that a run is made of.

#include <algorithm>
#include <array>
#include <cfloat>
#include <set>

#include <doctest/doctest.h>

#include "numcheck/frames.hpp"
#include "src/base/parallel.hpp"
#include "src/core/box_index.hpp"
#include "tests/unit/runs.hpp"

namespace numcheck::test {

TEST_CASE("a name is one and the same on every thread") {
  constexpr std::size_t kCount = 20'000;
  std::vector<Name> names(2 * kCount);
  parallel_for(names.size(), 4,
               [&](std::size_t i) { names[i] = fmt::format("layer.{}.out", i / 2); });
  for (std::size_t i = 0; i < kCount; ++i) {
    REQUIRE(names[2 * i] == names[2 * i + 1]);
    REQUIRE(names[2 * i].view() == fmt::format("layer.{}.out", i));
  }
  CHECK(!Name::find("layer.0.o"));
  CHECK(names[0].prefix(7) == Name("layer.0"));
  CHECK(Name(std::string(100'000, 'x')).size() == 100'000);
  CHECK(Name("") == Name());
}

TEST_CASE("packed statistics lose nothing") {
  for (const Number number : {0.0L, -0.0L, 1.5L, Number{0.1}, 0.1L, 0x1p63L + 1, DBL_MAX * 2.0L}) {
    for (const std::uint64_t count : {0UL, 1UL, 65'536UL, 1UL << 32, UINT64_MAX - 1}) {
      Statistics given{.count = count,
                       .underflow = 3,
                       .min = number,
                       .l2 = -number,
                       .samples = {{.max = number, .nan = count}},
                       .resolution = 5e-3F};
      given.first[Flaw::neg_inf] = count;
      given.uncounted.add(Flaw::pos_inf);
      PackedStatistics packed;
      {
        const PackedStatistics original(given);
        packed = original;
      }
      const Statistics got = *packed;
      CHECK((got.count == count && !got.nan && got.underflow == 3U));
      CHECK((got.min == number && std::signbit(got.min) == std::signbit(number)));
      CHECK((got.l2 == -number && !is_known(got.mean) && got.resolution == 5e-3F));
      CHECK((got.first[Flaw::neg_inf] == count && got.first[Flaw::nan] == kNowhere));
      CHECK(got.uncounted.only(Flaw::pos_inf));
      CHECK(
          (got.samples.size() == 1 && got.samples[0].max == number && got.samples[0].nan == count));
    }
  }
}

TEST_CASE("frames come in the order in which they finish") {
  const Groups frames =
      frames_of(marked("m.input m.a.input m.a.output m.output m.grad_output").run.tensors);
  REQUIRE(frames.size() == 3);
  CHECK(std::ranges::equal(frames[0], std::array{1U, 2U}));
  CHECK(std::ranges::equal(frames[1], std::array{0U, 3U}));
  CHECK(frames.number_of(4) == 2);
}

TEST_CASE("an index of boxes finds what looking at each would") {
  std::vector<Box> boxes;
  boxes.reserve(91);
  for (std::uint64_t i = 0; i < 91; ++i)
    boxes.push_back({{i * 37 % 50, i * 11 % 40}, {1 + i % 7, 1 + i % 5}});
  const BoxIndex index(boxes);
  for (const Box& box : boxes) {
    std::set<std::size_t> got, expected;
    index.for_each_overlapping(box, [&](std::size_t i) { got.insert(i); });
    for (std::size_t i = 0; i < boxes.size(); ++i) {
      if (overlap(box, boxes[i])) expected.insert(i);
    }
    REQUIRE(got == expected);
  }
}

}  // namespace numcheck::test
