#include "cli/render/text/scan_checkpoints.hpp"

#include <algorithm>
#include <span>

#include "src/base/text.hpp"

namespace numcheck::cli {
namespace {

using State = Checkpoint::State;

Tone tone_of(State state) {
  if (state == State::good) return Tone::plain;
  return state >= State::abnormal ? Tone::bad : Tone::warning;
}

void write_later(Table& table, std::span<const Checkpoint> later) {
  constexpr std::size_t kNamed = 3;
  const std::size_t named = table.all() ? later.size() : std::min(kNamed, later.size());
  for (const Checkpoint& checkpoint : later.first(named)) {
    table.line(
        fmt::format("{} is {}: {}", checkpoint.path, name_of(checkpoint.state), checkpoint.reason),
        tone_of(checkpoint.state));
  }
  if (later.size() > named)
    table.line(
        fmt::format("and {}, none of them good", counted(later.size() - named, "later one")));
}

void write_series(Table& table, std::span<const Checkpoint> series) {
  const auto good = std::ranges::find_if(series, &Checkpoint::last_good);
  if (good == series.end()) {
    write_later(table, series);
    const bool unchecked = std::ranges::count(series, State::unchecked, &Checkpoint::state) > 0;
    return table.line(
        fmt::format("no checkpoint in {} is {}", series.front().series,
                    unchecked ? "known to be good; scan them whole to find out" : "good"),
        unchecked ? Tone::warning : Tone::bad);
  }
  write_later(table, {good + 1, series.end()});
  table.line(fmt::format("last good checkpoint: {}{}{}{}", good->path,
                         good->step ? fmt::format(" (step {})", *good->step) : "",
                         good->has_optimizer ? "" : "; no optimizer's state was found in it",
                         good->order_guessed ? "; the order is that of the files' times" : ""),
             Tone::good);
}

}  // namespace

void write_checkpoint_grid(Table& table, const Run& run) {
  constexpr std::size_t kRowsShown = 12;
  const std::vector<Checkpoint>& all = run.checkpoints;
  if (all.size() < 2) return;
  // The rows around the last good one matter most.
  const auto good =
      static_cast<std::size_t>(std::ranges::find_if(all, &Checkpoint::last_good) - all.begin());
  const std::size_t end =
      table.all() ? all.size() : std::min(all.size(), std::max(good + 4, kRowsShown));
  const std::size_t begin = table.all() ? 0 : end - std::min(end, kRowsShown);
  Grid grid{"rlll", {"step", "checkpoint", "state", ""}, {}, {5, 1, 1, 1}};
  for (std::size_t i = begin; i < end; ++i) {
    grid.add({to_text(all[i].step), all[i].path, std::string(name_of(all[i].state)), all[i].reason},
             tone_of(all[i].state));
  }
  table.gap();
  table.grid(grid);
  table.remainder(all.size() - grid.rows.size());
}

void write_checkpoint_answer(Table& table, const Run& run) {
  for (auto begin = run.checkpoints.begin(); begin != run.checkpoints.end();) {
    const auto end = std::find_if(begin, run.checkpoints.end(), [&](const Checkpoint& checkpoint) {
      return checkpoint.series != begin->series;
    });
    table.gap();
    write_series(table, {begin, end});
    begin = end;
  }
}

}  // namespace numcheck::cli
