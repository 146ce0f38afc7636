#include <algorithm>

#include "cli/html/page.hpp"
#include "cli/html/rows.hpp"
#include "cli/scan/answer.hpp"
#include "cli/scan/formats.hpp"

namespace numcheck::cli {

Verdicts verdicts_of(const ScanReport& report) {
  const std::vector<Tensor>& tensors = report.run.tensors;
  Verdicts verdicts{.command = "scan", .errors = report.run.errors, .notes = report.run.notes};
  if (Table table(verdicts.answer); !tensors.empty()) write_answer(table, report);
  std::vector<TestCase>& cases = verdicts.cases;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    cases.push_back(
        case_of(tensors[i], count_flaws(report.checked[i].figures, report.checked[i].findings)));
  }
  if (report.culprit) {
    const auto culprit = cases.begin() + report.culprit->tensor;
    std::rotate(cases.begin(), culprit, culprit + 1);
  }
  if (report.replicas && report.replicas->first) {
    TestCase unequal =
        case_of(tensors[report.replicas->first->tensor], "it is not the same on every rank");
    unequal.group = "replicas";
    cases.insert(report.culprit ? cases.end() : cases.begin(), std::move(unequal));
  }
  return verdicts;
}

void write_scan_page(JsonWriter& json, const ScanReport& report, int threads) {
  const std::vector<Tensor>& tensors = report.run.tensors;
  // Weights, masks and token ids would hide the activations' growth, unless there is nothing else.
  const auto is_activity = [&](const Tensor& tensor) {
    return tensor.role != Role::weight && !report.checked[&tensor - tensors.data()].mask &&
           !(tensor.dtype && is_integral(*tensor.dtype));
  };
  const bool any_activity = std::ranges::any_of(tensors, is_activity);
  json.key("rows").many_records(tensors.size(), [&](JsonWriter& row, std::size_t i) {
    const Tensor& tensor = tensors[i];
    const Checked& checked = report.checked[i];
    start_row(row, tensor, checked.abnormal(), !any_activity || is_activity(tensor));
    if (tensor.dtype) row.field("dtype", name_of(*tensor.dtype));
    if (tensor.shape_known) row.field("shape", to_string(tensor.shape));
    row.field("min", checked.figures.min);
    row.field("max", checked.figures.max);
    row.field("abs_max", checked.figures.abs_max);
    row.field("std", checked.figures.std);
    row.field("findings", remarks_on(checked));
  });
  if (!report.culprit || !tensors[report.culprit->tensor].source) return;
  const Tensor& culprit = tensors[report.culprit->tensor];
  try {
    const Portrait portrait = portray(culprit, kPageMap, threads);
    json.key("map").object([&] {
      json.field("name", inert(display_name(culprit)));
      write_map(json, portrait);
    });
  } catch (const Error&) {
    // Its file has changed since, or is on another host. The rest of the page stands.
  }
}

}  // namespace numcheck::cli
