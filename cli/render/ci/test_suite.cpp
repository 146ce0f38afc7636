#include "cli/render/ci/test_suite.hpp"

#include <algorithm>

#include "src/base/text.hpp"

namespace numcheck::cli {
namespace {

std::string xml(std::string_view text) {
  std::string safe;
  for (const char c : escape_controls(text)) {
    safe += contains("<>&\"'", {&c, 1}) ? fmt::format("&#{};", int{c}) : std::string(1, c);
  }
  return safe;
}

/// `special` is "%" in a message, and "%:," in a property.
std::string percent_encoded(std::string_view text, std::string_view special) {
  std::string safe;
  for (const char c : escape_controls(text)) {
    safe += contains(special, {&c, 1}) ? fmt::format("%{:02X}", int{c}) : std::string(1, c);
  }
  return safe;
}

void annotate(Output& out, std::string_view level, const TestSuite& suite, std::string_view file,
              const std::vector<Line>& lines, Label line_number = {}) {
  out.print("::{} ", level);
  if (!file.empty()) out.print("file={},", percent_encoded(file, "%:,"));
  if (line_number) out.print("line={},", *line_number);
  out.print("title=numcheck {}::", suite.command);
  for (const Line& line : lines)
    out.print("{}{}", &line == lines.data() ? "" : "%0A", percent_encoded(line.text, "%"));
  out.write("\n");
}

bool has_failed(const TestCase& test) { return !test.failure.empty(); }

}  // namespace

void write_junit(Output& out, const TestSuite& suite, double seconds) {
  const std::string counts = fmt::format(
      R"(tests="{}" failures="{}" errors="{}" time="{}")", suite.cases.size() + suite.errors.size(),
      std::ranges::count_if(suite.cases, has_failed), suite.errors.size(), seconds);
  out.print("{} {}>\n  <testsuite name=\"numcheck {}\" {}>\n", kJunitStart, counts, suite.command,
            counts);
  std::string answer;
  for (const Line& line : suite.answer) answer += xml(line.text) + "\n";
  const auto start_case = [&](std::string_view group, std::string_view name,
                              std::string_view file) {
    out.print(R"(    <testcase classname="{}{}{}" name="{}" file="{}")", suite.command,
              group.empty() ? "" : ".", xml(group), xml(name), xml(file));
  };
  for (const TestCase& test : suite.cases) {
    start_case(test.group, test.name, test.file);
    if (has_failed(test)) {
      out.print("><failure message=\"{}\">{}</failure></testcase>\n", xml(test.failure),
                &test == suite.cases.data() ? answer : "");
    } else if (!test.warning.empty()) {
      out.print("><system-out>{}</system-out></testcase>\n", xml(test.warning));
    } else {
      out.write("/>\n");
    }
  }
  for (const Diagnostic& error : suite.errors) {
    start_case("errors",
               !error.name.empty()   ? error.name.str()
               : !error.file.empty() ? error.file
                                     : "numcheck",
               error.file);
    out.print("><error message=\"{}\"/></testcase>\n", xml(describe(error.reason)));
  }
  for (const std::string& note : describe(suite.notes)) answer += "note: " + xml(note) + "\n";
  out.print("    <system-out>{}</system-out>\n  </testsuite>\n</testsuites>\n", answer);
}

void write_github(Output& out, const TestSuite& suite) {
  // A step shows ten of each level, and drops the rest.
  constexpr std::size_t kMostErrors = 9, kMostWarnings = 10;
  const bool failed = std::ranges::any_of(suite.cases, has_failed);
  // Only its first line may be seen.
  std::vector<Line> lines = suite.answer;
  const auto lead = std::ranges::find_if(lines, [](const Line& line) {
    return line.tone == Tone::bad && line.text.starts_with("first");
  });
  if (lead != lines.end() && !suite.operation) std::rotate(lines.begin(), lead, lines.end());
  if (suite.operation && suite.operation->source) {
    annotate(out, "error", suite, suite.operation->source.file, lines,
             suite.operation->source.line);
  } else if (!lines.empty()) {
    annotate(out, failed ? "error" : "notice", suite, failed ? suite.cases[0].file : "", lines);
  }
  for (std::size_t i = 1; i < suite.findings; ++i) {
    const TestCase& test = suite.cases[i];
    annotate(out, "error", suite, test.file, {{test.name + ": " + test.failure}});
  }
  for (std::size_t i = 0; i < std::min(suite.errors.size(), kMostErrors); ++i) {
    annotate(out, "error", suite, suite.errors[i].file, {{describe(suite.errors[i])}});
  }
  std::size_t warnings = 0;
  for (const TestCase& test : suite.cases) {
    if (!test.warning.empty() && warnings++ < kMostWarnings)
      annotate(out, "warning", suite, test.file, {{test.name + ": " + test.warning}});
  }
  for (const Message& note : suite.notes) {
    if (warnings++ < kMostWarnings) annotate(out, "warning", suite, "", {{describe(note)}});
  }
}

TestCase case_of(const Tensor& tensor, std::string failure) {
  std::string group = tensor.batch ? "batch" + to_text(tensor.batch) : "";
  if (tensor.rank) group += (group.empty() ? "rank" : ".rank") + to_text(tensor.rank);
  return {display_name(tensor), group, tensor.file->path, std::move(failure)};
}

}  // namespace numcheck::cli
