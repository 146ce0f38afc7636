#include <algorithm>

#include "cli/render/ci/suites.hpp"
#include "cli/render/text/diff.hpp"

namespace numcheck::cli {

TestSuite test_suite_of(const DiffReport& report) {
  TestSuite suite{.command = "diff", .errors = report.errors, .notes = report.notes};
  if (Table table(suite.answer); !report.pairs.empty()) write_diff_answer(table, report);
  std::vector<TestCase>& cases = suite.cases;
  for_each_unpaired(report, [&](const Tensor& tensor, const char* where) {
    cases.push_back(case_of(tensor, report.ignore_missing ? "" : where));
  });
  const std::size_t unpaired = cases.size();
  for (const Pair& pair : report.pairs) {
    cases.push_back(case_of(report.ref.tensors[pair.ref],
                            pair.verdict == Verdict::diverged ? state_reason(pair) : ""));
    cases.back().file = report.other.tensors[pair.other].file->path;
  }
  if (report.divergence) {
    const auto first = cases.begin() + unpaired + report.divergence->pair;
    std::rotate(cases.begin(), first, first + 1);
  }
  return suite;
}

}  // namespace numcheck::cli
