#include <doctest/doctest.h>

#include "src/diff/align/pairing.hpp"
#include "tests/unit/runs.hpp"

namespace numcheck::test {
namespace {

/// As in "a=x b=y -c +z", for two pairs, one tensor only in REF and one only in NEW.
std::string pairs(const MarkedRun& ref, const MarkedRun& other, const DiffOptions& options = {}) {
  const Pairing pairing = pair_runs(ref.run, other.run, options, options.mapping);
  std::string text;
  for (const Match& match : pairing.matches) {
    if (match.selected) text += ref.name_of(match.ref) + "=" + other.name_of(match.other) + " ";
  }
  for (const std::size_t i : pairing.only_in_ref) text += "-" + ref.name_of(i) + " ";
  for (const std::size_t i : pairing.only_in_new) text += "+" + other.name_of(i) + " ";
  return std::string(trim(text)) + (pairing.errors.empty() ? "" : " error");
}

}  // namespace

TEST_CASE("names pair whatever their separators, and the very same name wins") {
  CHECK(pairs(marked("a.b c d"), marked("e c a/b")) == "a.b=a/b c=c -d +e");
  CHECK(pairs(marked("a/b a.b"), marked("a.b a/b")) == "a/b=a/b a.b=a.b");
}

TEST_CASE("batch numbers matter only where a run has several") {
  CHECK(pairs(MarkedRun().add("a", {3, {}}), MarkedRun().add("a", {7, {}})) == "a=a");
  CHECK(pairs(MarkedRun().add("a", {3, {}}).add("b", {4, {}}), MarkedRun().add("a b", {4, {}})) ==
        "b=b -a +a");
}

TEST_CASE("pairs follow the run whose order is better known") {
  CHECK(pairs(marked("a b").in_name_order(), marked("b a")) == "b=b a=a");
}

TEST_CASE("each rename sees what the earlier ones made, and rules come after them") {
  const Mapping mapping{.renames = {{"y", "z"}, {"x", "y"}, {"^y", "w"}},
                        .rules = {{.regex = R"(w\.(\d))", .ref_name = "h\\1"}}};
  CHECK(pairs(marked("h1 z ay"), marked("x.1 y ax"), {.mapping = mapping}) == "h1=x.1 z=y ay=ax");
}

TEST_CASE("a tensor gets a pair for each rule, and two for one tensor of REF are an error") {
  const Mapping fused{
      .rules = {{.regex = "qk", .ref_name = "q"}, {.regex = "qk", .ref_name = "k"}}};
  CHECK(pairs(marked("q k"), marked("qk"), {.mapping = fused}) == "q=qk k=qk");
  CHECK(pairs(marked("a"), marked("a b"), {.mapping = {.renames = {{"b", "a"}}}}) ==
        "a=a a=b error");
}

TEST_CASE("filters drop whole pairs, by the name on either side") {
  const DiffOptions options{.mapping = {.renames = {{"new_", ""}}}, .exclude = {"new_a", "c"}};
  CHECK(pairs(marked("a b c"), marked("new_a new_b"), options) == "b=new_b");
}

TEST_CASE("pairing by order ignores the names") {
  CHECK(pairs(marked("a b c"), marked("b a"), {.pair_by_order = true}) == "a=b b=a -c");
}

}  // namespace numcheck::test
