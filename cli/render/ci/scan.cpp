#include <algorithm>

#include "cli/render/ci/suites.hpp"
#include "cli/render/text/scan_answer.hpp"

namespace numcheck::cli {

TestSuite test_suite_of(const ScanReport& report) {
  const std::vector<Tensor>& tensors = report.run.tensors;
  TestSuite suite{.command = "scan", .errors = report.run.errors, .notes = report.run.notes};
  if (Table table(suite.answer); !tensors.empty()) write_answer(table, report);
  std::vector<TestCase>& cases = suite.cases;
  for (std::size_t i = 0; i < tensors.size(); ++i)
    cases.push_back(case_of(tensors[i], fault_of(report.checked(i))));
  for (const Suspect& suspect : report.suspects) {
    TestCase& test = cases[suspect.tensor];
    std::string& text = report.strict ? test.failure : test.warning;
    text += fmt::format("{}suspect ({}): {}", text.empty() ? "" : "; ", name_of(suspect.kind),
                        suspect.evidence);
  }
  if (const Operation* operation = report.culprit_operation()) suite.operation = *operation;
  if (report.culprit || (report.strict && !report.suspects.empty())) {
    const auto first =
        cases.begin() + (report.culprit ? report.culprit->tensor : report.suspects.front().tensor);
    std::rotate(cases.begin(), first, first + 1);
  }
  if (report.replicas && report.replicas->first) {
    TestCase unequal =
        case_of(tensors[report.replicas->first->tensor], "it is not the same on every rank");
    unequal.group = "replicas";
    cases.insert(report.culprit ? cases.end() : cases.begin(), std::move(unequal));
  }
  return suite;
}

}  // namespace numcheck::cli
