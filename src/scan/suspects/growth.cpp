#include "src/scan/suspects/growth.hpp"

#include <algorithm>

namespace numcheck {
namespace {

/// A trend needs this many points, and more if it is picked from the end of a longer series.
constexpr std::size_t kLeastPoints = 5, kManyPoints = 12;
/// The scatter about the trend, as a share of the rise.
constexpr double kMostScatter = 0.2;
/// The later half must keep this share of the earlier half's slope, or it is levelling off.
constexpr double kSlopeKept = 0.7;
/// A trend is followed for at most this many times as long as it was seen.
constexpr double kHorizon = 10;
/// Young models grow for a while, and then stop. So a tensor must have grown by the first factor,
/// or by the second while it is within the third of the type's end and no longer small.
constexpr double kLargeRise = 100, kLeastRise = 1.5, kNearTheEnd = 100, kNoLongerSmall = 100;

/// A straight line through the levels, or through the sizes relative to the last.
class Trend {
 public:
  Trend(const Series& series, std::size_t begin, std::size_t end, bool is_exponential)
      : last_(series.points.back()), is_exponential_(is_exponential) {
    const auto count = static_cast<double>(end - begin);
    double mean_x = 0;
    double mean_y = 0;
    for (std::size_t i = begin; i < end; ++i) {
      mean_x += x_of(series.points[i]) / count;
      mean_y += y_of(series.points[i].level) / count;
    }
    double xx = 0;
    double xy = 0;
    for (std::size_t i = begin; i < end; ++i) {
      const double x = x_of(series.points[i]) - mean_x;
      xx += x * x;
      xy += x * (y_of(series.points[i].level) - mean_y);
    }
    slope_ = xy / xx;
    at_last_ = mean_y - slope_ * mean_x;
  }

  [[nodiscard]] double slope() const { return slope_; }
  /// Batches from the last point.
  [[nodiscard]] double x_of(const Series::Point& point) const {
    return static_cast<double>(point.batch) - static_cast<double>(last_.batch);
  }
  [[nodiscard]] double batches_until(double level) const {
    return (y_of(level) - at_last_) / slope_;
  }
  /// The root mean square of its misses from point `begin` on, as a share of its rise.
  [[nodiscard]] double scatter(const Series& series, std::size_t begin) const {
    double squares = 0;
    for (std::size_t i = begin; i < series.points.size(); ++i) {
      const Series::Point& point = series.points[i];
      squares += std::pow(y_of(point.level) - at_last_ - slope_ * x_of(point), 2);
    }
    return std::sqrt(squares / static_cast<double>(series.points.size() - begin)) /
           (slope_ * -x_of(series.points[begin]));
  }

 private:
  [[nodiscard]] double y_of(double level) const {
    return is_exponential_ ? level : size_at(level - last_.level);
  }

  Series::Point last_;
  bool is_exponential_;
  double slope_ = 0, at_last_ = 0;
};

/// The fewer the points, the more easily they line up by chance, above all in a small rise.
double most_scatter_by_chance(std::size_t points, double rise) {
  constexpr std::size_t kFew = 8;
  constexpr double kSmallRise = 10, kScatterOfFew = 0.01, kScatterPerRoot = 0.02;
  if (points < kFew && rise < level_of(kSmallRise)) return kScatterOfFew;
  return kScatterPerRoot * std::sqrt(static_cast<double>(points));
}

bool levels_off(const Series& series, std::size_t begin, bool is_exponential) {
  const std::size_t end = series.points.size();
  const std::size_t middle = (begin + end) / 2;
  return Trend(series, middle, end, is_exponential).slope() <
         kSlopeKept * Trend(series, begin, middle + 1, is_exponential).slope();
}

}  // namespace

std::optional<Growth> find_growth(const Series& series, DType type) {
  const std::size_t count = series.points.size();
  if (count < kLeastPoints) return std::nullopt;
  const double limit = level_of(max_finite(type));
  const double last = series.points.back().level;
  if (series.highest(0, count) >= limit) return std::nullopt;
  const bool is_near = last > std::max(limit - level_of(kNearTheEnd), level_of(kNoLongerSmall));
  std::optional<Growth> best;
  double least_scatter = kMostScatter;
  // It may have been calm at first, so ever shorter ends of the series are tried.
  for (std::size_t size = count; size == count || size >= kManyPoints; size -= size / 4) {
    const std::size_t begin = count - size;
    // Growth below 1, as of a loss that had all but vanished, says nothing of a type's end.
    const double rise = last - std::max(series.points[begin].level, level_of(1));
    if (rise < level_of(is_near ? kLeastRise : kLargeRise)) continue;
    for (const bool is_exponential : {true, false}) {
      const Trend trend(series, begin, count, is_exponential);
      if (!(trend.slope() > 0)) continue;
      const double scatter = trend.scatter(series, begin);
      const double left = trend.batches_until(limit);
      const double by_chance = most_scatter_by_chance(size, rise);
      if (!(scatter < std::min(least_scatter, by_chance)) ||
          levels_off(series, begin, is_exponential))
        continue;
      least_scatter = scatter;
      best.reset();
      if (left > kHorizon * -trend.x_of(series.points[begin])) continue;
      best = {begin, is_exponential, trend.slope() * (is_exponential ? 1 : size_at(last)), type,
              std::max(1.0, left)};
    }
  }
  return best;
}

}  // namespace numcheck
