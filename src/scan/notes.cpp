#include "src/scan/notes.hpp"

#include <algorithm>

#include <fmt/format.h>

#include "src/base/text.hpp"
#include "src/engine/measure.hpp"
#include "src/scan/judge.hpp"

namespace numcheck {
namespace {

using Test = FunctionRef<bool(const Tensor&, const TensorCheck&)>;

/// Notes the tensors that pass `test` by their count and the first one's name.
void note_tensors(ScanReport& report, std::string_view what, Test test) {
  std::uint64_t count = 0;
  const Tensor* first = nullptr;
  for (std::size_t i = 0; i < report.checked.size(); ++i) {
    if (test(report.run.tensors[i], report.checked[i]) && count++ == 0) {
      first = &report.run.tensors[i];
    }
  }
  if (first == nullptr) return;
  report.run.notes.push_back(fmt::format(
      "{}{}: {}", first->name, count > 1 ? fmt::format(" and {} more", count - 1) : "", what));
}

void note_idle_flags(ScanReport& report, const ScanOptions& options) {
  const auto none = [&](const auto& test) {
    return std::ranges::none_of(report.run.tensors, test);
  };
  std::vector<std::string>& notes = report.run.notes;
  for (const Allowance& allowance : options.allowances) {
    if (none([&](const Tensor& tensor) { return allowance_covers(allowance, tensor); })) {
      notes.push_back(fmt::format("--allow '{}' matches no tensor", allowance.glob));
    }
  }
  if (!options.trace_batches.empty() &&
      none([&](const Tensor& tensor) { return options.trace_batches.contains(tensor.batch); })) {
    notes.emplace_back("--trace-batch-nums names no batch that was read");
  }
  if (options.batch_axis && none([&](const Tensor& tensor) {
        return sample_axis(tensor, options.batch_axis).has_value();
      })) {
    notes.push_back(fmt::format("--batch-axis: no activation has an axis {}", *options.batch_axis));
  }
}

}  // namespace

void add_notes(ScanReport& report, const ScanOptions& options) {
  note_tensors(report, "read as an attention mask, and left out of the batch figures and --fits",
               [](const Tensor&, const TensorCheck& checked) { return checked.mask; });
  note_tensors(report, "recorded without counts of NaN and Inf, which may therefore be missed",
               [](const Tensor&, const TensorCheck& checked) {
                 return (!checked.statistics.nan || !checked.statistics.pos_inf) &&
                        !checked.statistics.uncounted.any();
               });
  note_tensors(report,
               fmt::format("no figures per sample, as the axis is over {} long", kMaxSamples),
               [&](const Tensor& tensor, const TensorCheck&) {
                 const auto axis = sample_axis(tensor, options.batch_axis);
                 return axis && tensor.shape[*axis] > kMaxSamples;
               });
  if (!report.stopped_early && !report.checked.empty()) note_idle_flags(report, options);
}

}  // namespace numcheck
