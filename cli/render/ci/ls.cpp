#include "cli/render/ci/suites.hpp"
#include "src/base/text.hpp"

namespace numcheck::cli {

TestSuite test_suite_of(const Run& run) {
  TestSuite suite{
      "ls", {{counted(run.tensors.size(), "tensor") + " listed"}}, {}, run.errors, run.notes};
  for (const Tensor& tensor : run.tensors) suite.cases.push_back(case_of(tensor, ""));
  return suite;
}

}  // namespace numcheck::cli
