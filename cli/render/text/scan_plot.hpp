#pragma once

#include "cli/render/text/table.hpp"
#include "numcheck/scan.hpp"

namespace numcheck::cli {

/// Neighbouring batches of a suspect's series that share a place in its plot.
struct PlotColumn {
  std::int64_t first_batch = 0, last_batch = 0;
  /// The largest among them, so that a spike of one batch shows. 0 if none is known.
  double size = 0;
  bool has_non_finite = false;
  /// Whether the suspect's own batch is among them.
  bool is_marked = false;
};

std::vector<PlotColumn> plot_columns(const ScanReport& report, const Suspect& suspect,
                                     std::size_t most);
/// As in "abs max of fc.output on rank 1, by batch".
std::string plot_title(const ScanReport& report, const Suspect& suspect);

/// Plots each suspect that has a series.
void write_plots(Table& table, const ScanReport& report);

}  // namespace numcheck::cli
