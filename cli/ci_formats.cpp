#include "cli/ci_formats.hpp"

#include <algorithm>

#include "numcheck/text.hpp"

namespace numcheck::cli {
namespace {

std::string xml(std::string_view text) {
  std::string safe;
  for (const char c : inert(text)) {
    safe += contains("<>&\"'", {&c, 1}) ? fmt::format("&#{};", int{c}) : std::string(1, c);
  }
  return safe;
}

/// `special` is "%" in a message, and "%:," in a property.
std::string percent_encoded(std::string_view text, std::string_view special) {
  std::string safe;
  for (const char c : inert(text)) {
    safe += contains(special, {&c, 1}) ? fmt::format("%{:02X}", int{c}) : std::string(1, c);
  }
  return safe;
}

void annotate(Output& out, std::string_view level, const Verdicts& verdicts, std::string_view file,
              const std::vector<Line>& lines) {
  out.print("::{} ", level);
  if (!file.empty()) out.print("file={},", percent_encoded(file, "%:,"));
  out.print("title=numcheck {}::", verdicts.command);
  for (const Line& line : lines)
    out.print("{}{}", &line == lines.data() ? "" : "%0A", percent_encoded(line.text, "%"));
  out.write("\n");
}

bool has_failed(const TestCase& test) { return !test.failure.empty(); }

}  // namespace

void write_junit(Output& out, const Verdicts& verdicts, double seconds) {
  const std::string counts = fmt::format(R"(tests="{}" failures="{}" errors="{}" time="{}")",
                                         verdicts.cases.size() + verdicts.errors.size(),
                                         std::ranges::count_if(verdicts.cases, has_failed),
                                         verdicts.errors.size(), seconds);
  out.print("{} {}>\n  <testsuite name=\"numcheck {}\" {}>\n", kJunitStart, counts,
            verdicts.command, counts);
  std::string answer;
  for (const Line& line : verdicts.answer) answer += xml(line.text) + "\n";
  const auto start_case = [&](std::string_view group, std::string_view name,
                              std::string_view file) {
    out.print(R"(    <testcase classname="{}{}{}" name="{}" file="{}")", verdicts.command,
              group.empty() ? "" : ".", xml(group), xml(name), xml(file));
  };
  for (const TestCase& test : verdicts.cases) {
    start_case(test.group, test.name, test.file);
    if (!has_failed(test)) {
      out.write("/>\n");
      continue;
    }
    out.print("><failure message=\"{}\">{}</failure></testcase>\n", xml(test.failure),
              &test == verdicts.cases.data() ? answer : "");
  }
  for (const Omission& error : verdicts.errors) {
    start_case("errors",
               !error.name.empty()   ? error.name
               : !error.file.empty() ? error.file
                                     : "numcheck",
               error.file);
    out.print("><error message=\"{}\"/></testcase>\n", xml(error.reason));
  }
  for (const std::string& note : verdicts.notes) answer += "note: " + xml(note) + "\n";
  out.print("    <system-out>{}</system-out>\n  </testsuite>\n</testsuites>\n", answer);
}

void write_github(Output& out, const Verdicts& verdicts) {
  // A step shows ten of each level, and drops the rest.
  constexpr std::size_t kMostErrors = 9, kMostNotes = 10;
  const bool failed = std::ranges::any_of(verdicts.cases, has_failed);
  // Only its first line may be seen.
  std::vector<Line> lines = verdicts.answer;
  const auto lead = std::ranges::find_if(lines, [](const Line& line) {
    return line.tone == Tone::bad && line.text.starts_with("first");
  });
  if (lead != lines.end()) std::rotate(lines.begin(), lead, lines.end());
  if (!lines.empty())
    annotate(out, failed ? "error" : "notice", verdicts, failed ? verdicts.cases[0].file : "",
             lines);
  for (std::size_t i = 0; i < std::min(verdicts.errors.size(), kMostErrors); ++i) {
    annotate(out, "error", verdicts, verdicts.errors[i].file, {{describe(verdicts.errors[i])}});
  }
  for (std::size_t i = 0; i < std::min(verdicts.notes.size(), kMostNotes); ++i) {
    annotate(out, "warning", verdicts, "", {{verdicts.notes[i]}});
  }
}

TestCase case_of(const Tensor& tensor, std::string failure) {
  std::string group = tensor.batch ? "batch" + to_text(tensor.batch) : "";
  if (tensor.rank) group += (group.empty() ? "rank" : ".rank") + to_text(tensor.rank);
  return {display_name(tensor), group, tensor.file->path, std::move(failure)};
}

std::string describe(const Omission& omission) {
  std::string text;
  for (const std::string* part : {&omission.file, &omission.name}) {
    if (!part->empty()) text.append(*part).append(": ");
  }
  return text + omission.reason;
}

}  // namespace numcheck::cli
