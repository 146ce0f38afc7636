#include <map>

#include <doctest/doctest.h>

#include "src/diff/divergences.hpp"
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
  const std::vector<ErrorEntry> entries = find_entries(report, {}, pairs, unread);
  if (entries.empty()) return "none";
  const Divergence& first = entries.front().divergence;
  const auto word = [](std::optional<bool> agree) {
    return !agree ? "unknown" : *agree ? "agree" : "differ";
  };
  return fmt::format("{}: inputs {}, weights {}", ref.name_of(first.pair), word(first.inputs_agree),
                     word(first.weights_agree));
}

/// The tensors at which an error enters, given each one's relative error. 1e-5 is allowed.
std::string entries_of(std::string_view text, const std::vector<double>& errors,
                       bool pinned = false) {
  MarkedRun run = marked(text);
  for (Tensor& tensor : run.run.tensors) tensor.pinned = pinned && tensor.role != Role::weight;
  DiffReport report{
      .ref = run.run, .other = run.run, .rule = pinned ? Rule::measured : Rule::automatic};
  std::vector<Pair> pairs;
  for (std::uint32_t i = 0; i < errors.size(); ++i) {
    const bool diverged = errors[i] > 1e-5;
    pairs.push_back({.ref = i,
                     .other = i,
                     .error = Measures{errors[i], errors[i]},
                     .allowed = Measures{1e-5, 1e-5},
                     .evidence = {.role = run.run.tensors[i].role, .holds_floats = true},
                     .verdict = diverged ? Verdict::diverged : Verdict::close,
                     .reason = diverged ? Reason::l2 : Reason::none});
  }
  std::string names;
  for (const ErrorEntry& entry : find_entries(report, {}, pairs, {}))
    names += (names.empty() ? "" : " ") + run.name_of(entry.divergence.pair);
  return names;
}

}  // namespace

TEST_CASE("an error enters where it jumps, and is inherited elsewhere") {
  CHECK(entries_of("a.output b.output c.output d.output", {1e-3, 2e-3, 0.1, 0.2}) ==
        "a.output c.output");
  CHECK(entries_of("a.weight a.output b.weight b.output", {1e-3, 0.1, 1e-3, 0.1}) ==
        "a.weight b.weight");
  CHECK(entries_of("a.output a.grad_input", {1e-4, 1e-2}) == "a.output");
}

TEST_CASE("in a pinned run every error enters where it shows") {
  CHECK(entries_of("a.output b.input b.output", {0.1, 0.1, 1e-3}, true) ==
        "a.output b.input b.output");
  CHECK(entries_of("a.weight a.output b.output", {0.1, 0.1, 1e-3}, true) == "a.weight b.output");
}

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
