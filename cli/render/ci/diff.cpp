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
  const auto case_at = [&](const Pair& pair, std::string failure) {
    TestCase test = case_of(report.ref.tensors[pair.ref], std::move(failure));
    test.file = report.other.tensors[pair.other].file->path;
    return test;
  };
  std::vector<bool> is_listed(report.pairs.size());
  std::vector<TestCase> leading;
  const Divergence* first = report.first_divergent();
  for (const Divergence& divergence : report.divergences) {
    is_listed[divergence.pair] = true;
    const TestCase test = case_at(report.pairs[divergence.pair], summarize(report, divergence));
    leading.insert(&divergence == first ? leading.begin() : leading.end(), test);
  }
  suite.findings = leading.size();
  cases.insert(cases.begin(), leading.begin(), leading.end());
  for (std::size_t i = 0; i < report.pairs.size(); ++i) {
    const Pair& pair = report.pairs[i];
    if (!is_listed[i])
      cases.push_back(case_at(pair, pair.verdict == Verdict::diverged ? state_reason(pair) : ""));
  }
  return suite;
}

}  // namespace numcheck::cli
