#include <algorithm>

#include "cli/diff/formats.hpp"
#include "cli/html/page.hpp"
#include "cli/html/rows.hpp"

namespace numcheck::cli {
namespace {

void for_each_unpaired(const DiffReport& report,
                       FunctionRef<void(const Tensor&, const char*)> use) {
  for (const std::size_t i : report.only_in_ref) use(report.ref.tensors[i], "only in REF");
  for (const std::size_t i : report.only_in_new) use(report.other.tensors[i], "only in NEW");
}

}  // namespace

Verdicts verdicts_of(const DiffReport& report) {
  Verdicts verdicts{.command = "diff", .errors = report.errors, .notes = report.notes};
  if (Table table(verdicts.answer); !report.pairs.empty()) write_diff_answer(table, report);
  std::vector<TestCase>& cases = verdicts.cases;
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
  return verdicts;
}

void write_diff_page(JsonWriter& json, const DiffReport& report) {
  json.key("rows").many_records(report.pairs.size(), [&](JsonWriter& row, std::size_t i) {
    const Pair& pair = report.pairs[i];
    start_row(row, report.ref.tensors[pair.ref], pair.verdict == Verdict::diverged,
              pair.reason != Reason::near_zero);
    if (pair.error) row.field("rel_l2", pair.error->l2);
    if (pair.allowed) row.field("allowed", pair.allowed->l2);
    row.field("max_abs", pair.max_abs);
    row.field("verdict", name_of(pair.verdict));
    row.field("reason", name_of(pair.reason));
  });
  std::vector<std::pair<const Tensor*, const char*>> unpaired;
  for_each_unpaired(report, [&](const Tensor& tensor, const char* where) {
    unpaired.emplace_back(&tensor, where);
  });
  json.key("unpaired").records(unpaired, [&](const auto& entry) {
    start_row(json, *entry.first, !report.ignore_missing, false);
    json.field("verdict", entry.second);
  });
  if (!report.divergence || !report.divergence->portrait) return;
  json.key("map").object([&] {
    json.field("name",
               inert(display_name(report.ref.tensors[report.pairs[report.divergence->pair].ref])));
    write_map(json, *report.divergence->portrait);
  });
}

}  // namespace numcheck::cli
