#include "src/diff/notes.hpp"

#include <algorithm>

#include "numcheck/selection.hpp"
#include "src/base/text.hpp"

namespace numcheck {
namespace {

void note_idle_options(DiffReport& report, const DiffOptions& options) {
  const GlobSet tolerated(options.tolerance_globs);
  IdleGlobs idle(options.tolerance_globs);
  for (const Run* run : {&report.ref, &report.other}) {
    for (const Tensor& tensor : run->tensors) idle.mark_used(tolerated.matching(tensor.name));
  }
  for (const std::string& glob : idle.list()) {
    report.notes.emplace_back(fmt::format("the rule for '{}' matches no tensor", glob));
  }
  const auto has_gradient = [](const Pair& pair) { return is_gradient(pair.evidence.role); };
  if (options.loss_scale != 1 && !report.stopped_early &&
      std::ranges::none_of(report.pairs, has_gradient)) {
    report.notes.emplace_back(Topic::idle_loss_scale);
  }
}

}  // namespace

void add_notes(DiffReport& report, const DiffOptions& options) {
  if (const auto count = std::ranges::count_if(report.pairs, &Pair::by_statistics); count > 0) {
    report.notes.emplace_back(
        fmt::format("{} compared by statistics alone, which are weaker evidence than values: they "
                    "miss transposed, shifted and small local errors",
                    counted(count, "pair")));
  }
  note_idle_options(report, options);
  const auto spoiled = std::ranges::find_if(
      report.pairs, [](const Pair& pair) { return pair.evidence.shares_nans; });
  if (spoiled != report.pairs.end()) {
    report.notes.emplace_back(fmt::format("both runs have NaN in the same places, first in {}",
                                          report.ref.tensors[spoiled->ref].name),
                              Remedy::scan_for_cause);
  }
}

}  // namespace numcheck
