#include "cli/render/text/flight.hpp"
#include "cli/render/ci/suites.hpp"

namespace numcheck::cli {

TestSuite test_suite_of(const flight::Report& report) {
  const flight::Job& job = report.job;
  TestSuite suite{.command = "flight", .errors = job.errors};
  Table table(suite.answer);
  write_flight_table(table, report);
  for (const flight::Finding& finding : report.findings) {
    suite.cases.push_back({fmt::format("{} #{}", finding.op, finding.sequence),
                           "group " + job.groups[finding.group].name, "", finding.message});
  }
  if (report.findings.empty() && !job.traces.empty()) suite.cases.push_back({"the ranks agree"});
  return suite;
}

}  // namespace numcheck::cli
