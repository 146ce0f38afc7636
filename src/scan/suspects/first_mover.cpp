#include "src/scan/suspects/first_mover.hpp"

#include <algorithm>
#include <set>
#include <tuple>

#include "src/scan/suspects/surge.hpp"

namespace numcheck {
namespace {

/// A gradient may leap and be back a few batches before the weights show the harm.
constexpr std::size_t kLookBack = 4;
/// The factor by which a tensor must rise to take part.
constexpr double least_rise(Quantity quantity) {
  if (quantity == Quantity::loss) return 2;
  return quantity == Quantity::gradient ? 10 : 3;
}
/// What comes before a leap by this factor is part of the rise only if it is a rise by itself.
constexpr double kLeap = 3;
/// It is out of its range above this factor, and above this many times its noise.
constexpr double kOutOfRange = 1.5, kNoiseMargin = 3;
/// The most points that give a tensor's usual level.
constexpr std::size_t kUsual = 16;

/// Whether point `now` is well above the range before it, or above that before the last third.
bool has_risen(const Series& series, std::size_t now) {
  const double level = series.points[now].level;
  if (series.quantity != Quantity::gradient && level < series.ordinary) return false;
  const auto is_above = [&](std::size_t end) {
    const std::size_t begin = std::min(end / 2, end - kLeastHistory);
    const double rise = level - series.highest(begin, end);
    return rise >= level_of(least_rise(series.quantity)) &&
           rise >= kNoiseMargin * series.noise(begin, end);
  };
  return is_above(now) || is_above(start_of_last_third(series, now) + 1) ||
         (now >= kLookBack + kLeastHistory && is_above(now - kLookBack));
}

/// The early growth of a bias or an adapter is not the start of a later blow-up.
void hide_growth_from_nothing(Series& series, std::size_t top) {
  if (series.quantity == Quantity::gradient ||
      series.points[0].level > series.median(0, top) - level_of(kAsUsual))
    return;
  for (Series::Point& point : series.points) point.level = std::max(point.level, series.ordinary);
}

/// Goes back from `top` while each point is well above the later half of those before it.
std::size_t find_sure_start(const Series& series, std::size_t top, double noise) {
  const std::vector<Series::Point>& points = series.points;
  std::vector<double> sums = {0};
  for (std::size_t i = 0; i < top; ++i) sums.push_back(sums.back() + points[i].level);
  const double margin = std::max(level_of(kOutOfRange), kNoiseMargin * noise);
  const auto is_out = [&](std::size_t i) {
    const std::size_t half = i / 2;
    const double excess = points[i].level - (sums[i] - sums[half]) / static_cast<double>(i - half);
    const bool precedes_leap = points[i + 1].level - points[i].level > level_of(kLeap);
    return excess > std::max(margin, precedes_leap ? level_of(least_rise(series.quantity)) : 0);
  };
  std::size_t sure = top;
  while (sure > 1 && is_out(sure - 1)) --sure;
  return sure;
}

/// A slow rise takes some batches to show. Its slope tells how many.
std::size_t find_onset(const Series& series, std::size_t sure, std::size_t top, double noise) {
  constexpr double kLeastMove = 1.02;
  const std::vector<Series::Point>& points = series.points;
  const std::size_t before = sure - 1;
  const auto slope_to = [&](std::size_t i) {
    return (points[i].level - points[before].level) / series.batches_between(before, i);
  };
  const double slope = std::max(slope_to(sure), slope_to(top));
  const double usual = series.median(sure / 2, sure);
  const double excess = points[before].level - usual;
  const double moved = usual + std::max(noise, level_of(kLeastMove));
  std::size_t onset = sure;
  while (onset > 1 && points[onset - 1].level > moved &&
         slope * (series.batches_between(onset - 1, before) +
                  series.batches_between(onset - 1, onset) / 2) <
             excess)
    --onset;
  return onset;
}

std::optional<Rise> find_rise(Series series, std::int64_t batch) {
  const std::size_t end = series.count_until(batch);
  if (end <= kLeastHistory) return std::nullopt;
  std::size_t top = end - 1;
  for (std::size_t i = std::max(kLeastHistory, end - kLookBack); i < end; ++i) {
    if (series.points[i].level > series.points[top].level) top = i;
  }
  if (!has_risen(series, top)) return std::nullopt;
  Series grown = series;
  hide_growth_from_nothing(grown, top);
  const double noise = grown.noise(top / 2, top);
  const std::size_t sure = find_sure_start(grown, top, noise);
  const std::size_t onset = find_onset(grown, sure, top, noise);
  const double usual = series.median(onset - std::min(onset, kUsual), onset);
  const double slope = (series.points[top].level - usual) / series.batches_between(onset - 1, top);
  const bool leapt = series.points[sure].level - series.points[sure - 1].level > level_of(kLeap);
  const double noise_before = series.noise(onset - std::min(onset, kUsual), onset);
  const double doubt = leapt || slope <= 0 ? 0 : std::round(kNoiseMargin * noise_before / slope);
  return Rise{std::move(series), onset, sure, top, usual, doubt};
}

/// What is kept of each rise while the first is sought.
struct Mover {
  std::size_t number;  ///< Of its series.
  std::size_t tensor;  ///< At its top.
  Quantity quantity;
  /// The first batch in which it may have moved, and the first in which it surely had.
  double earliest, sure;
  double gain;
};

/// For each tensor, how many of its batch and rank come before it.
std::vector<std::uint32_t> places_in_pass(const std::vector<Tensor>& tensors) {
  const Groups passes = group_by(tensors.size(), [&](std::size_t i) { return tensors[i].pass(); });
  std::vector<std::uint32_t> places(tensors.size());
  for (std::size_t pass = 0; pass < passes.size(); ++pass) {
    std::uint32_t place = 0;
    for (const std::size_t i : passes[pass]) places[i] = place++;
  }
  return places;
}

/// Of those that may have begun together, the one that the others are computed from.
const Mover& most_upstream(const ScanReport& report, const std::vector<Mover>& movers) {
  const std::vector<Tensor>& tensors = report.run.tensors;
  const std::vector<std::uint32_t> places = places_in_pass(tensors);
  const bool is_ordered = report.run.order_certain();
  const auto key = [&](const Mover& mover) {
    // A checkpoint lists its weights in no order of cause and effect.
    const bool is_saved = tensors[mover.tensor].in_checkpoint;
    const Quantity stage =
        is_ordered ? std::max(mover.quantity, Quantity::activation) : mover.quantity;
    return std::tuple(stage, is_saved ? 0 : places[mover.tensor], -mover.gain);
  };
  return *std::ranges::min_element(movers, {}, key);
}

}  // namespace

std::optional<BlowUp> find_first_mover(const ScanReport& report, const RunSeries& all,
                                       std::int64_t batch) {
  std::vector<Mover> movers;
  std::set<std::string_view> names;
  for (std::size_t number = 0; number < all.size(); ++number) {
    const std::optional<Rise> rise = find_rise(all[number], batch);
    if (!rise) continue;
    const std::vector<Series::Point>& points = rise->series.points;
    movers.push_back({number, points[rise->top].tensor, rise->series.quantity,
                      static_cast<double>(points[rise->onset].batch) - rise->doubt,
                      static_cast<double>(points[rise->sure].batch),
                      points[rise->top].level - rise->usual});
    names.insert(report.run.tensors[movers.back().tensor].name);
  }
  if (movers.empty()) return std::nullopt;
  const double latest = std::ranges::min_element(movers, {}, &Mover::sure)->sure;
  std::erase_if(movers, [&](const Mover& mover) { return mover.earliest > latest; });
  return BlowUp{*find_rise(all[most_upstream(report, movers).number], batch), names.size() - 1,
                batch};
}

}  // namespace numcheck
