#include <map>

#include <doctest/doctest.h>

#include "src/diff/first.hpp"
#include "tests/unit/runs.hpp"

namespace numcheck::test {
namespace {

/// REF's marks say how each pair came out. NEW has the same tensors, and then those of `more`.
std::string answer(std::string_view text, std::string_view more = "") {
  const MarkedRun ref = marked(text);
  MarkedRun other = ref;
  if (!more.empty()) other.add(more);
  DiffReport report{.ref = ref.run, .other = other.run};
  std::vector<Pair> pairs;
  std::map<std::size_t, Diagnostic> unread;
  for (std::uint32_t i = 0; i < ref.marks.size(); ++i) {
    if (ref.marks[i] == Mark::unknown) unread[pairs.size()] = {};
    pairs.push_back(
        {.ref = i,
         .other = i,
         .verdict = ref.marks[i] == Mark::flagged ? Verdict::diverged : Verdict::close});
  }
  name_first_divergence(report, {}, pairs, unread);
  if (!report.divergence) return "none";
  const auto word = [](std::optional<bool> agree) {
    return !agree ? "unknown" : *agree ? "agree" : "differ";
  };
  return fmt::format("{}: inputs {}, weights {}", ref.name_of(report.divergence->pair),
                     word(report.divergence->inputs_agree), word(report.divergence->weights_agree));
}

}  // namespace

TEST_CASE("the first divergence says what its layer was given") {
  CHECK(answer("a.input a.output?") == "none");
  CHECK(answer("a.output b.weight b.input b.output! c.input!") ==
        "b.output: inputs agree, weights agree");
  CHECK(answer("b.output! b.weight! b.input") == "b.weight: inputs agree, weights differ");
  CHECK(answer("a.output b.output!") == "b.output: inputs unknown, weights unknown");
}

TEST_CASE("what was not compared is not said to agree") {
  CHECK(answer("b.weight b.input[0] b.input[1]? b.output!") ==
        "b.output: inputs unknown, weights agree");
  CHECK(answer("b.weight b.bias? b.input b.output!") == "b.output: inputs agree, weights unknown");
  CHECK(answer("b.weight b.input b.output!", "b.bias") ==
        "b.output: inputs agree, weights unknown");
}

}  // namespace numcheck::test
