#include <algorithm>
#include <unordered_map>

#include "cli/render/html/page.hpp"
#include "cli/render/html/rows.hpp"
#include "cli/render/text/scan_answer.hpp"
#include "cli/render/text/scan_plot.hpp"
#include "src/classify/kinds.hpp"
#include "src/classify/saved_state.hpp"

namespace numcheck::cli {
namespace {

void write_plot(JsonWriter& json, const ScanReport& report, const Suspect& suspect) {
  // About one for each two pixels.
  constexpr std::size_t kColumns = 500;
  json.field("title", escape_controls(plot_title(report, suspect)));
  json.field("evidence", escape_controls(suspect.evidence));
  json.field("batch", report.run.tensors[suspect.tensor].batch);
  json.key("columns").records(plot_columns(report, suspect, kColumns), [&](const PlotColumn& each) {
    json.field("first", each.first_batch);
    json.field("last", each.last_batch);
    json.field("size", Number{each.size});
    if (each.has_non_finite) json.field("bad", true);
    if (each.is_marked) json.field("marked", true);
  });
}

}  // namespace

void write_scan_page(JsonWriter& json, const ScanReport& report, int threads) {
  const std::vector<Tensor>& tensors = report.run.tensors;
  // Weights, masks and token ids would hide the activations' growth, unless there is nothing else.
  const auto is_activity = [&](const Tensor& tensor) {
    return tensor.role != Role::weight && !report.checks[&tensor - tensors.data()].mask &&
           holds_floats(tensor) && !is_step_counter(tensor);
  };
  const bool any_activity = std::ranges::any_of(tensors, is_activity);
  std::unordered_map<std::size_t, std::string> suspicions;
  std::vector<const Suspect*> plotted;
  for (const Suspect& suspect : report.suspects) {
    std::string& text = suspicions[suspect.tensor];
    text += fmt::format("{}{}: {}", text.empty() ? "" : "; ", name_of(suspect.kind),
                        escape_controls(suspect.evidence));
    if (!suspect.series.empty()) plotted.push_back(&suspect);
  }
  json.key("plots").records(plotted,
                            [&](const Suspect* suspect) { write_plot(json, report, *suspect); });
  json.key("rows").many_records(tensors.size(), [&](JsonWriter& row, std::size_t i) {
    const Tensor& tensor = tensors[i];
    const CheckedTensor checked = report.checked(i);
    start_row(row, tensor, checked.abnormal(), !any_activity || is_activity(tensor));
    if (tensor.dtype) row.field("dtype", name_of(*tensor.dtype));
    if (tensor.shape_known) row.field("shape", to_string(tensor.shape));
    row.field("min", checked.statistics.min);
    row.field("max", checked.statistics.max);
    row.field("abs_max", checked.statistics.abs_max);
    row.field("std", checked.statistics.std);
    row.field("findings", remarks_on(checked));
    if (const auto found = suspicions.find(i); found != suspicions.end())
      row.field("suspect", found->second);
  });
  if (!report.culprit || !tensors[report.culprit->tensor].has_values()) return;
  const Tensor& culprit = tensors[report.culprit->tensor];
  try {
    const TensorSummary summary = summarize(culprit, kPageMap, threads);
    json.key("map").object([&] {
      json.field("name", escape_controls(display_name(culprit)));
      write_map(json, summary);
    });
  } catch (const Error&) {
    // Its file has changed since, or is on another host. The rest of the page stands.
  }
}

}  // namespace numcheck::cli
