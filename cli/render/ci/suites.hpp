// Each command's result as a test suite.
#pragma once

#include "cli/render/ci/test_suite.hpp"
#include "cli/render/status.hpp"

namespace numcheck::cli {

TestSuite test_suite_of(const ScanReport& report);
TestSuite test_suite_of(const DiffReport& report);
TestSuite test_suite_of(const Run& run);
TestSuite test_suite_of(const flight::Report& report);

}  // namespace numcheck::cli
