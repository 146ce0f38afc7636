#include <doctest/doctest.h>

#include "src/diff/rule/constants.hpp"
#include "src/diff/rule/measured.hpp"
#include "src/diff/rule/rounding.hpp"

namespace numcheck::test {
namespace {

using rule::roundoff;

constexpr double kBf16 = 0x1p-8;

Observation noise(double size, Stream stream = Stream::activations,
                  Precision precision = Precision::bf16) {
  return {.stream = stream,
          .error = {size, size, 0, size},
          .scatter = size,
          .count = 10'000,
          .roundoff = roundoff(precision)};
}

class Judged {
 public:
  explicit Judged(std::size_t activations = 100) {
    history.start_batch({.activations = activations});
  }

  Reason next(const Observation& seen) {
    const Reason reason = exceeded(seen.error, allowed_by_rounding(seen, history));
    if (reason == Reason::none) history.accept(seen);
    return reason;
  }

  History history;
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
  run.history.start_batch({.activations = 100, .is_first = false});
  CHECK(run.next(noise(9 * kBf16)) != Reason::none);
}

TEST_CASE("a lone output has many unseen layers before it") {
  CHECK(Judged(1).next(noise(15 * kBf16)) == Reason::none);
}

TEST_CASE("gradients may jump only after a gate") {
  for (const bool gated : {false, true}) {
    Judged run;
    Observation forward = noise(1e-6, Stream::activations, Precision::f32);
    forward.is_gated = gated;
    REQUIRE(run.next(forward) == Reason::none);
    CHECK((run.next(noise(1e-3, Stream::gradients, Precision::f32)) == Reason::none) == gated);
  }
}

TEST_CASE("gates scatter, and excuse no common factor") {
  Judged run;
  Observation forward = noise(1e-6, Stream::activations, Precision::f32);
  forward.is_gated = true;
  REQUIRE(run.next(forward) == Reason::none);
  Observation scaled = noise(1e-3, Stream::gradients, Precision::f32);
  scaled.error.bias = 1e-3;
  scaled.scatter = 1e-6;
  CHECK(run.next(scaled) == Reason::bias);
}

TEST_CASE("a type rounds once, however many layers lie unseen") {
  for (const auto& [size, passes] : {std::pair(0.04, true), std::pair(0.37, false)}) {
    Observation stored = noise(size);
    stored.storage = roundoff(Precision::e4m3);
    CHECK((Judged(1).next(stored) == Reason::none) == passes);
  }
}

TEST_CASE("where a layer's inputs are known, what counts is the error that it adds") {
  Judged run;
  for (const double size : {3, 9}) REQUIRE(run.next(noise(size * kBf16)) == Reason::none);
  Observation output = noise(15 * kBf16);
  output.given = Measures{kBf16, kBf16};
  CHECK(run.next(output) == Reason::l2);
  output.given.reset();
  CHECK(run.next(output) == Reason::none);
}

TEST_CASE("a run on a coarse grid may be as far off as the grid") {
  Observation output = noise(0.2, Stream::activations, Precision::f32);
  CHECK(Judged().next(output) == Reason::l2);
  output.grid = 0.1;
  CHECK(Judged().next(output) == Reason::none);
}

TEST_CASE("measured noise sets the limits, but never below a rounding") {
  const auto allowed = [](Measures measured) {
    return allowed_by_noise(noise(0), measured, Precision::bf16);
  };
  CHECK(allowed({0.05, NAN, NAN, NAN}).l2 == doctest::Approx(0.2));
  CHECK(allowed({0.05, NAN, NAN, NAN}).bias == doctest::Approx(0.1));
  CHECK(allowed({0.05, 0.05, 1e-4, 0.1}).bias < 0.01);
  CHECK(allowed({0, 0, 0, 0}).l2 >= kBf16);
}

}  // namespace numcheck::test
