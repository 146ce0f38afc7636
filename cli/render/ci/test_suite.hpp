#pragma once

// JUnit XML and GitHub's workflow commands, which say the same of any command's result.

#include <optional>
#include <string>
#include <vector>

#include "cli/render/text/table.hpp"

namespace numcheck::cli {

/// One thing that was checked.
struct TestCase {
  std::string name, group, file;
  std::string failure;  ///< Empty if it passed.
  std::string warning;  ///< What is odd about one that passed.
};

struct TestSuite {
  std::string command;
  std::vector<Line> answer;
  std::vector<TestCase> cases;  ///< The failure that the answer is about comes first.
  std::vector<Diagnostic> errors;
  std::vector<Message> notes;
  /// How many of the first cases are faults of their own, rather than what follows from one.
  std::size_t findings = 1;
  /// What made the first failure, if the dump says. The answer then leads with it.
  std::optional<Operation> operation;
};

inline constexpr std::string_view kJunitStart =
    "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites name=\"numcheck\"";

void write_junit(Output& out, const TestSuite& suite, double seconds);
void write_github(Output& out, const TestSuite& suite);

/// Named by the tensor, and grouped by its batch and rank.
TestCase case_of(const Tensor& tensor, std::string failure);

}  // namespace numcheck::cli
