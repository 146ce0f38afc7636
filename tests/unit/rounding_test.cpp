#include <doctest/doctest.h>

#include "src/diff/rule/rounding.hpp"

namespace numcheck::test {
namespace {

constexpr double kBf16 = 0x1p-8;

Observation noise(double size, Stream stream = Stream::activations,
                  Precision precision = Precision::bf16) {
  return {.stream = stream,
          .error = {size, size, 0, size},
          .scatter = size,
          .roundoff = roundoff(precision),
          .count = 10'000};
}

class Judged {
 public:
  explicit Judged(std::size_t activations = 100) { rule.start_batch({.activations = activations}); }

  Reason next(const Observation& seen) {
    const Reason reason = exceeded(seen.error, rule.allowed(seen));
    if (reason == Reason::none) rule.accept(seen);
    return reason;
  }

  RoundingRule rule;
};

}  // namespace

TEST_CASE("a jump is a finding, where the same size reached by steps is not") {
  CHECK(Judged().next(noise(15 * kBf16)) == Reason::l2);
  Judged gradual;
  for (const double size : {1, 3, 7, 15}) CHECK(gradual.next(noise(size * kBf16)) == Reason::none);
}

TEST_CASE("an error that creeps up meets the ceiling") {
  for (const Precision precision : {Precision::f32, Precision::bf16}) {
    Judged creeping;
    double size = roundoff(precision);
    while (creeping.next(noise(size, Stream::activations, precision)) == Reason::none) size *= 1.5;
    CHECK(size > 16 * roundoff(precision));
    CHECK(size < 64 * roundoff(precision));
  }
}

TEST_CASE("a common factor and a single element show below the noise") {
  Observation scaled = noise(4 * kBf16);
  scaled.error.bias = 4 * kBf16;
  scaled.scatter = kBf16;
  CHECK(Judged().next(scaled) == Reason::bias);
  Observation spiked = noise(kBf16);
  spiked.error.peak = 1;
  CHECK(Judged().next(spiked) == Reason::peak);
}

TEST_CASE("errors pass from weights to activations to gradients, and not back") {
  Judged run;
  REQUIRE(run.next(noise(4 * kBf16, Stream::activations)) == Reason::none);
  CHECK(run.next(noise(15 * kBf16, Stream::weights)) != Reason::none);
  CHECK(run.next(noise(25 * kBf16, Stream::gradients)) == Reason::none);
  CHECK(run.next(noise(25 * kBf16, Stream::activations)) != Reason::none);
}

TEST_CASE("a tensor of a few values does not raise the level") {
  Judged run;
  Observation scalar = noise(9 * kBf16);
  scalar.count = 1;
  REQUIRE(run.next(scalar) == Reason::none);
  CHECK(run.next(noise(9 * kBf16)) != Reason::none);
}

TEST_CASE("each batch starts afresh") {
  Judged run;
  for (const double size : {3, 9}) REQUIRE(run.next(noise(size * kBf16)) == Reason::none);
  run.rule.start_batch({.activations = 100, .is_first = false});
  CHECK(run.next(noise(9 * kBf16)) != Reason::none);
}

TEST_CASE("a lone output has many unseen layers before it") {
  CHECK(Judged(1).next(noise(15 * kBf16)) == Reason::none);
}

TEST_CASE("gradients may jump only after a gate") {
  for (const bool gated : {false, true}) {
    Judged run;
    Observation forward = noise(1e-6, Stream::activations, Precision::f32);
    forward.has_many_zeros = gated;
    REQUIRE(run.next(forward) == Reason::none);
    CHECK((run.next(noise(1e-3, Stream::gradients, Precision::f32)) == Reason::none) == gated);
  }
}

}  // namespace numcheck::test
