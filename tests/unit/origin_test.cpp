#include <set>

#include <doctest/doctest.h>

#include "src/scan/origin.hpp"
#include "tests/unit/runs.hpp"

namespace numcheck::test {
namespace {

/// The part of each bad rank. Tensors that `alike` lists hold the same values; all others differ.
std::string parts(const std::vector<std::string_view>& ranks,
                  const std::set<std::pair<int, std::string_view>>& alike = {}) {
  MarkedRun given;
  for (std::size_t rank = 0; rank < ranks.size(); ++rank) given.add(ranks[rank], {0, rank});
  std::vector<TensorCheck> checks(given.marks.size());
  for (std::size_t i = 0; i < checks.size(); ++i) {
    Tensor& tensor = given.run.tensors[i];
    const Number most = alike.contains({*tensor.rank, tensor.name}) ? 0.5 : i + 1;
    const bool is_bad = given.marks[i] == Mark::flagged;
    tensor.statistics = Statistics{.nan = is_bad ? 1 : 0, .min = 0, .max = most};
    if (is_bad) checks[i].findings.add(Flaw::nan);
  }
  std::string text;
  for (const auto& [rank, part] : find_origin(Trace(given.run, given.marks), checks).parts) {
    text += fmt::format("{}{} {} {}", text.empty() ? "" : ", ", *rank, name_of(part.state),
                        given.name_of(part.first_abnormal));
  }
  return text;
}

}  // namespace

TEST_CASE("the rank that was bad where the others were still clean made it") {
  CHECK(parts({"a.output b.output!", "a.output! b.output!", "a.output b.output!"}) ==
        "0 received b.output, 1 made a.output, 2 received b.output");
}

TEST_CASE("ranks that hold one bad result alike leave it undecided") {
  CHECK(parts({"a.output b.output!", "a.output b.output!"}, {{0, "b.output"}, {1, "b.output"}}) ==
        "0 undecided b.output, 1 undecided b.output");
  CHECK(parts({"a.output b.output!", "a.output b.output!"}) == "0 made b.output, 1 made b.output");
}

TEST_CASE("a pipeline's stages may number their layers alike") {
  CHECK(parts({"h0.input h0.output h1.output!", "h0.input! h0.output! h1.output!"},
              {{0, "h1.output"}, {1, "h0.input"}}) == "0 made h1.output, 1 received h0.input");
  CHECK(parts({"h0.input h0.output h1.output!", "h0.input! h0.output! h1.output!"}) ==
        "0 received h1.output, 1 made h0.input");
}

TEST_CASE("two ranks can each make their own") {
  CHECK(parts({"a.input a.output! b.input! b.output!", "a.input a.output b.input b.output!",
               "a.input a.output b.input b.output"}) == "0 made a.output, 1 made b.output");
}

}  // namespace numcheck::test
