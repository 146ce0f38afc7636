#include <algorithm>

#include <doctest/doctest.h>

#include "src/cause/search.hpp"
#include "tests/unit/runs.hpp"

namespace numcheck::test {
namespace {

/// As in "b.input between after a.output", with a question mark if it is a guess.
std::string answer(const MarkedRun& given) {
  const FirstCause first =
      find_first_cause(Trace(given.run, given.marks),
                       std::ranges::find(given.marks, Mark::flagged) - given.marks.begin());
  return fmt::format("{} {}{}{}", given.name_of(first.tensor), name_of(first.cause),
                     first.previous ? " after " + given.name_of(*first.previous) : "",
                     first.certain ? "" : "?");
}

}  // namespace

TEST_CASE("each cause has its sign") {
  CHECK(answer(marked("a.output b.weight b.input b.output! c.input!")) ==
        "b.output created after a.output");
  CHECK(answer(marked("a.input a.output b.input! b.output!")) == "b.input between after a.output");
  CHECK(answer(marked("a.input! a.output!")) == "a.input input");
  CHECK(answer(marked("a.weight! a.input a.output!")) == "a.weight weight");
  CHECK(answer(marked("a.output b.output!")) == "b.output unknown after a.output");
}

TEST_CASE("what went into a frame comes first, however it is listed") {
  CHECK(answer(marked("a.output b.output! b.input!")) == "b.input between after a.output");
}

TEST_CASE("nothing is concluded from what is unknown") {
  CHECK(answer(marked("b.input[0] b.input[1]? b.output!")) == "b.output unknown");
  CHECK(answer(marked("a.output b.output? c.input!")) == "c.input unknown after a.output");
  CHECK(answer(marked("a.input b.input!")) == "b.input unknown");
  MarkedRun filtered = marked("a.output c.input!");
  filtered.run.tensors[1].follows_gap = true;
  CHECK(answer(filtered) == "c.input unknown after a.output");
}

TEST_CASE("a mask is sound, but no earlier result") {
  CHECK(answer(marked("mask~ a.input!")) == "a.input input");
  CHECK(answer(marked("a.input[0] a.input[1]~ a.output!")) == "a.output created");
}

TEST_CASE("other ranks' tensors are not what came before") {
  CHECK(answer(MarkedRun().add("a.output", {0, 0}).add("b.input!", {0, 1})) == "b.input input");
}

TEST_CASE("a fault between a module's parts may have come in with the module") {
  CHECK(answer(marked("a.output m.p.output m.q.input! m.input[1]! m.output!")) ==
        "m.input[1] between after a.output");
}

TEST_CASE("in a guessed order, the innermost frame with sound inputs made it") {
  CHECK(answer(marked("a.input! a.output! m.input m.output! m.fc.input m.fc.output!")
                   .in_name_order()) == "m.fc.output created after m.input?");
}

TEST_CASE("with outputs alone in the order of their names, it starts after a sound one") {
  CHECK(answer(marked("final.output! h.0.output h.1.weight- h.1.output! h.2.output!")
                   .in_name_order()) == "h.1.output unknown after h.0.output?");
  CHECK(answer(marked("a.output! b.grad_input c.grad_input!").in_name_order()) ==
        "a.output unknown?");
}

TEST_CASE("a tie, or a flagged tensor outside the batches, leaves the first uncertain") {
  MarkedRun tied = marked("a.output! b.output!");
  tied.run.tensors[0].tie = tied.run.tensors[1].tie = 1;
  CHECK(answer(tied) == "a.output unknown?");
  CHECK(answer(MarkedRun().add("a.weight!", {}).add("a.output!")) == "a.weight weight?");
  CHECK(answer(MarkedRun().add("a.weight!", {}).add("a.output")) == "a.weight weight");
}

}  // namespace numcheck::test
