#include <unordered_map>

#include "cli/render/html/page.hpp"
#include "cli/render/html/rows.hpp"
#include "cli/render/text/diff.hpp"

namespace numcheck::cli {

void write_diff_page(JsonWriter& json, const DiffReport& report) {
  std::unordered_map<std::size_t, std::string> findings;
  for (const Sensitivity& each : report.sensitive) findings[each.pair] = "sensitive";
  for (const Divergence& each : report.divergences) findings[each.pair] = name_of(each.confidence);
  json.key("rows").many_records(report.pairs.size(), [&](JsonWriter& row, std::size_t i) {
    const Pair& pair = report.pairs[i];
    start_row(row, report.ref.tensors[pair.ref], pair.verdict == Verdict::diverged,
              pair.reason != Reason::near_zero);
    if (pair.error) row.field("rel_l2", pair.error->l2);
    if (pair.allowed) row.field("allowed", pair.allowed->l2);
    row.field("max_abs", pair.max_abs);
    row.field("verdict", name_of(pair.verdict));
    row.field("reason", name_of(pair.reason));
    if (const auto found = findings.find(i); found != findings.end())
      row.field("finding", found->second);
  });
  std::vector<std::pair<const Tensor*, const char*>> unpaired;
  for_each_unpaired(report, [&](const Tensor& tensor, const char* where) {
    unpaired.emplace_back(&tensor, where);
  });
  json.key("unpaired").records(unpaired, [&](const auto& entry) {
    start_row(json, *entry.first, !report.ignore_missing, false);
    json.field("verdict", entry.second);
  });
  if (!report.difference) return;
  json.key("map").object([&] {
    json.field("name", escape_controls(display_name(
                           report.ref.tensors[report.pairs[report.first_divergent()->pair].ref])));
    write_map(json, *report.difference);
  });
}

}  // namespace numcheck::cli
