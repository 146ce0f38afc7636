#include "cli/render/text/scan_plot.hpp"

#include <algorithm>
#include <cmath>

#include "src/classify/magnitude.hpp"

namespace numcheck::cli {
namespace {

/// With its labels, a plot fits 80 columns.
constexpr std::size_t kWidth = 64, kHeight = 6, kMostRepeats = 4;
/// The characters of a bar's top, for each third of a line that it fills.
constexpr std::string_view kFills = " .:#";
constexpr std::size_t kStepsInLine = kFills.size() - 1;

void write_axis_line(Table& table, std::string_view label, std::string text,
                     Tone tone = Tone::plain) {
  text.erase(text.find_last_not_of(' ') + 1);
  table.line(fmt::format("{:>8} {}", label, text), tone);
}

void write_bars(Table& table, const std::vector<PlotColumn>& columns, std::size_t repeats) {
  double low = HUGE_VAL;
  double high = 0;
  for (const PlotColumn& column : columns) {
    if (column.size > 0) low = std::min(low, column.size);
    high = std::max(high, column.size);
  }
  const auto steps_of = [&](double size) -> std::size_t {
    if (size == 0) return 0;
    const double range = std::log(high) - std::log(low);
    const double share = range > 0 ? (std::log(size) - std::log(low)) / range : 1;
    return 1 + std::lround(share * (kHeight * kStepsInLine - 1));
  };
  for (std::size_t line = kHeight; line-- > 0;) {
    std::string text = "|";
    for (const PlotColumn& column : columns) {
      const std::size_t below = line * kStepsInLine;
      const std::size_t filled = std::clamp(steps_of(column.size), below, below + kStepsInLine);
      const bool is_flagged = column.has_non_finite && line == kHeight - 1;
      text.append(repeats, is_flagged ? '!' : kFills[filled - below]);
    }
    const bool is_labelled = line == 0 || line == kHeight - 1;
    write_axis_line(table, is_labelled ? scientific(line == 0 ? low : high, 1) : "", text);
  }
}

/// The marked batch, and those at both ends where there is room.
void write_batches(Table& table, const std::vector<PlotColumn>& columns, std::size_t repeats,
                   Label marked) {
  const std::size_t width = columns.size() * repeats;
  const std::size_t mark =
      (std::ranges::find_if(columns, &PlotColumn::is_marked) - columns.begin()) * repeats;
  std::string axis(width, '-');
  axis.replace(mark, 1, "^");
  write_axis_line(table, "", "+" + axis);
  const std::string first = std::to_string(columns.front().first_batch);
  const std::string last = std::to_string(columns.back().last_batch);
  std::string text = mark > first.size() ? first : "";
  text.resize(mark, ' ');
  text += to_text(marked);
  if (text.size() + last.size() < width && marked != columns.back().last_batch)
    text += fmt::format("{:>{}}", last, width - text.size());
  write_axis_line(table, "batch", " " + text);
}

}  // namespace

std::vector<PlotColumn> plot_columns(const ScanReport& report, const Suspect& suspect,
                                     std::size_t most) {
  const std::vector<std::size_t>& series = suspect.series;
  std::vector<PlotColumn> columns;
  for (std::size_t i = 0; i < series.size(); ++i) {
    const Tensor& tensor = report.run.tensors[series[i]];
    if (i * std::min(most, series.size()) / series.size() == columns.size())
      columns.push_back({.first_batch = *tensor.batch});
    PlotColumn& column = columns.back();
    const CheckedTensor checked = report.checked(series[i]);
    const auto size = static_cast<double>(magnitude_of(tensor, checked.statistics));
    if (std::isfinite(size)) column.size = std::max(column.size, size);
    column.last_batch = *tensor.batch;
    column.has_non_finite |= checked.findings.any_non_finite();
    column.is_marked |= series[i] == suspect.tensor;
  }
  return columns;
}

std::string plot_title(const ScanReport& report, const Suspect& suspect) {
  const Tensor& tensor = report.run.tensors[suspect.tensor];
  return fmt::format("abs max of {}{}, by batch", display_name(tensor),
                     tensor.rank ? fmt::format(" on rank {}", *tensor.rank) : "");
}

void write_plots(Table& table, const ScanReport& report) {
  for (const Suspect& suspect : report.suspects) {
    if (suspect.series.empty()) continue;
    const std::vector<PlotColumn> columns = plot_columns(report, suspect, kWidth);
    const std::size_t repeats = std::min(kMostRepeats, kWidth / columns.size());
    const bool any_flagged = std::ranges::any_of(columns, &PlotColumn::has_non_finite);
    table.gap();
    table.line(fmt::format("{} (log scale{})", plot_title(report, suspect),
                           any_flagged ? "; ! is NaN or Inf" : ""),
               Tone::heading);
    write_bars(table, columns, repeats);
    write_batches(table, columns, repeats, report.run.tensors[suspect.tensor].batch);
  }
}

}  // namespace numcheck::cli
