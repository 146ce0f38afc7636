#include "src/scan/suspects/blow_ups.hpp"

#include <algorithm>

#include "src/base/text.hpp"
#include "src/scan/suspects/first_mover.hpp"
#include "src/scan/suspects/growth.hpp"
#include "src/scan/suspects/surge.hpp"

namespace numcheck {
namespace {

bool has_history(const std::vector<Tensor>& tensors) {
  auto next = tensors.begin();
  Label batch;
  for (std::size_t batches = 0; batches <= kLeastHistory; ++batches) {
    next = std::ranges::upper_bound(next, tensors.end(), batch, {}, &Tensor::batch);
    if (next == tensors.end()) return false;
    batch = next->batch;
  }
  return true;
}

struct Forecast {
  Series series;
  Growth growth;
};

/// A surge, in batches.
struct Episode {
  std::int64_t first, back;
  double gain;
};

/// What one look at each series shows.
struct Signs {
  std::vector<Episode> surges;
  /// The batch of the first slight surge.
  std::optional<std::int64_t> slight;
  std::optional<Forecast> soonest;
};

/// A summed loss leaps when the batch gets larger.
bool batch_grew(const std::vector<Tensor>& tensors, const Series& loss, std::size_t point) {
  constexpr double kLarger = 1.5;
  const auto largest_beside = [&](const Tensor& tensor) {
    std::uint64_t largest = 0;
    auto other = std::ranges::lower_bound(tensors, tensor.batch, {}, &Tensor::batch);
    for (; other != tensors.end() && other->batch == tensor.batch; ++other) {
      if (other->rank == tensor.rank && other->role != Role::weight && other->role != Role::grad)
        largest = std::max(largest, element_count(other->shape));
    }
    return static_cast<double>(largest);
  };
  return largest_beside(tensors[loss.points[point].tensor]) >
         kLarger * largest_beside(tensors[loss.points[point - 1].tensor]);
}

std::optional<Growth> growth_of(const ScanReport& report, const Series& series) {
  const Tensor& last = report.run.tensors[series.points.back().tensor];
  const std::optional<DType> type = report.fits ? report.fits : last.dtype;
  // A loss scaler drives the gradients to the end of their type by design.
  if (!type || !is_float(*type) || series.quantity == Quantity::gradient) return std::nullopt;
  return find_growth(series, *type);
}

void add_surges(const ScanReport& report, const RunSeries& all, const Series& series,
                Signs& signs) {
  std::vector<Surge> surges = find_surges(series);
  // A loss, where there is one, tells better whether so small a rise does harm.
  if (surges.empty() && !all.has_loss()) {
    if (const auto surge = find_unfinished_surge(series)) surges.push_back(*surge);
  }
  if (series.quantity == Quantity::loss) {
    for (const Surge& setback : find_setbacks(series)) surges.push_back(setback);
    std::erase_if(surges, [&](const Surge& surge) {
      return batch_grew(report.run.tensors, series, surge.point);
    });
  }
  for (const Surge& surge : surges) {
    const std::int64_t first = series.points[surge.point].batch;
    const bool is_back = surge.back < series.points.size();
    if (surge.is_slight) {
      signs.slight = std::min(signs.slight.value_or(first), first);
    } else {
      signs.surges.push_back(
          {first, is_back ? series.points[surge.back].batch : INT64_MAX, surge.gain});
    }
  }
}

Signs look_for_signs(const ScanReport& report, const RunSeries& all) {
  Signs signs;
  for (std::size_t number = 0; number < all.size(); ++number) {
    Series series = all[number];
    if (series.points.empty()) continue;
    add_surges(report, all, series, signs);
    if (all.ends_badly()) continue;
    const std::optional<Growth> growth = growth_of(report, series);
    // A later layer that only inherits the growth gets there at about the same time.
    constexpr double kSooner = 1.5;
    if (growth &&
        (!signs.soonest || kSooner * growth->batches_left < signs.soonest->growth.batches_left))
      signs.soonest = {std::move(series), *growth};
  }
  return signs;
}

std::string size_text(double level) { return fmt::format("{:.3g}", size_at(level)); }

/// As in "from 0.04 to 1.6e+03 in batch 78, and was back in batch 90".
std::string describe_course(const Series& series, std::size_t high, double usual,
                            std::int64_t onset) {
  const auto [peak, back] = series.follow(high, usual);
  std::string text =
      fmt::format("from {} to {}", size_text(usual), size_text(series.points[peak].level));
  if (series.points[peak].batch != onset)
    text += fmt::format(" by batch {}", series.points[peak].batch);
  if (back < series.points.size())
    text += fmt::format(", and was back in batch {}", series.points[back].batch);
  return text;
}

std::string describe_loss(const Series& loss, const Rise& rise) {
  // The points that give its level before, and those after the rise in which the harm may show.
  constexpr std::size_t kAround = 8;
  const std::vector<Series::Point>& points = rise.series.points;
  const std::int64_t onset = points[rise.onset].batch;
  const std::size_t back = rise.series.follow(rise.top, rise.usual).back;
  const std::size_t begin = loss.count_until(onset - 1);
  const std::size_t end =
      std::min(loss.points.size(), loss.count_until(points[back - 1].batch) + kAround);
  if (begin == 0 || begin >= end) return "";
  const std::size_t before = begin - std::min(begin, kAround);
  const double highest = loss.highest(begin, end);
  if (highest < loss.highest(before, begin) + level_of(kAsUsual))
    return "; the loss did not double";
  std::size_t peak = begin;
  while (loss.points[peak].level < highest) ++peak;
  return "; the loss rose " + describe_course(loss, peak, loss.median(before, begin), onset);
}

/// As in "will leave the range of f16 in about 40 batches".
std::string describe_end(const Growth& growth) {
  // Two digits are all that a forecast has.
  const double unit = std::pow(10, std::max(0.0, std::floor(std::log10(growth.batches_left)) - 1));
  const double left = std::round(growth.batches_left / unit) * unit;
  return fmt::format("will leave the range of {} in about {:.0f} batch{}", name_of(growth.type),
                     left, left == 1 ? "" : "es");
}

Suspect growth_suspect(const RunSeries& all, const Forecast& forecast) {
  const Growth& growth = forecast.growth;
  const Series::Point& first = forecast.series.points[growth.since];
  const Series::Point& last = forecast.series.points.back();
  const double factor = size_at(growth.slope);
  const std::string pace = !growth.is_exponential ? fmt::format("{:.3g}", growth.slope)
                           : factor < 1.9         ? fmt::format("{:.2g}%", 100 * (factor - 1))
                                                  : fmt::format("a factor of {:.3g}", factor);
  return {
      last.tensor, Suspect::Kind::growth,
      fmt::format("its abs max has grown by {} a batch, from {} in batch {} to {}, and {}", pace,
                  size_text(first.level), first.batch, size_text(last.level), describe_end(growth)),
      all.all_batches_of(last.tensor)};
}

Suspect spike_suspect(const ScanReport& report, const RunSeries& all, const BlowUp& blow_up,
                      const std::optional<Forecast>& forecast) {
  const Rise& rise = blow_up.first;
  const Series::Point& onset = rise.series.points[rise.onset];
  const Tensor& tensor = report.run.tensors[onset.tensor];
  const bool is_loss = rise.series.quantity == Quantity::loss;
  std::string evidence =
      fmt::format("{} rose {}", is_loss ? "the loss" : "its abs max",
                  describe_course(rise.series, rise.top, rise.usual, onset.batch));
  if (blow_up.followers > 0) {
    evidence = fmt::format("it moved first: {}; {} had followed by batch {}", evidence,
                           counted(blow_up.followers, "more tensor"), blow_up.noticed);
  }
  const std::optional<Series> loss = all.loss(tensor.rank);
  if (!is_loss && loss && loss->quantity == Quantity::loss) evidence += describe_loss(*loss, rise);
  // Beside a blow-up, a distant end adds nothing.
  if (forecast && forecast->growth.batches_left <=
                      forecast->series.batches_between(0, forecast->series.points.size() - 1)) {
    const Name name = report.run.tensors[forecast->series.points.back().tensor].name;
    evidence += fmt::format("; at this rate {} {}", name == tensor.name ? "it" : name.view(),
                            describe_end(forecast->growth));
  }
  const std::size_t back = rise.series.follow(rise.top, rise.usual).back;
  return {onset.tensor, Suspect::Kind::spike, std::move(evidence), all.all_batches_of(onset.tensor),
          back < rise.series.points.size() ? Label(rise.series.points[back].batch) : Label()};
}

/// The batch in which the blow-up first shows. An earlier one that passed does not hide a later one
/// that is far worse.
std::int64_t first_batch_of_worst(const std::vector<Episode>& surges) {
  constexpr double kFarWorse = 10;
  const double bad = std::ranges::max(surges, {}, &Episode::gain).gain - level_of(kFarWorse);
  std::int64_t first_bad = INT64_MAX;
  for (const Episode& surge : surges) {
    if (surge.gain >= bad) first_bad = std::min(first_bad, surge.first);
  }
  std::int64_t first = first_bad;
  for (const Episode& surge : surges) {
    if (surge.back >= first_bad) first = std::min(first, surge.first);
  }
  return first;
}

std::optional<BlowUp> find_blow_up(const ScanReport& report, const RunSeries& all,
                                   const Signs& signs) {
  if (!signs.surges.empty())
    return find_first_mover(report, all, first_batch_of_worst(signs.surges));
  if (!signs.slight) return std::nullopt;
  std::optional<BlowUp> blow_up = find_first_mover(report, all, *signs.slight);
  if (!blow_up || blow_up->followers == 0) return std::nullopt;
  return blow_up;
}

}  // namespace

std::vector<Suspect> find_blow_ups(const ScanReport& report) {
  if (!has_history(report.run.tensors)) return {};
  const RunSeries all(report);
  const Signs signs = look_for_signs(report, all);
  const std::optional<BlowUp> blow_up = find_blow_up(report, all, signs);
  // What has grown since the dump began has no batch in which it moved.
  if (signs.soonest && (!blow_up || blow_up->first.onset < kLeastHistory))
    return {growth_suspect(all, *signs.soonest)};
  if (!blow_up) return {};
  return {spike_suspect(report, all, *blow_up, signs.soonest)};
}

}  // namespace numcheck
