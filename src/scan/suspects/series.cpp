#include "src/scan/suspects/series.hpp"

#include <algorithm>

#include "src/base/regex.hpp"
#include "src/classify/gradients.hpp"
#include "src/classify/kinds.hpp"
#include "src/classify/layers.hpp"
#include "src/classify/magnitude.hpp"
#include "src/classify/saved_state.hpp"

namespace numcheck {
namespace {

/// Biases, gates and adapters start at or near zero, and soon reach sizes like these.
constexpr double kOrdinary = 1, kOrdinaryMatrix = 0.1;
/// Stands in for where the loss started, if the dump begins later. A loss near zero often leaps.
constexpr double kOrdinaryLoss = 0.1;
/// No rule speaks of a tensor whose sizes all lie within this factor.
constexpr double kLeastChange = 1.2;
/// Noise is the fall that this share of the steps stay within.
constexpr double kNoiseQuantile = 0.8;

/// Also a figure that was logged by hand, such as `grad_norm`.
bool holds_gradients(const Tensor& tensor) {
  return part_of(tensor) == Part::gradient ||
         (tensor.role == Role::none &&
          (names_gradient(tensor.name) || own_name(tensor).starts_with("grad_")));
}

/// Counters, schedules and scores rise by design. Moments and variances only repeat what other
/// tensors did, often squared.
bool is_beside_the_point(const Tensor& tensor) {
  static const RE2 kLogged(
      R"((?i)(^|[./_])(lr|learning_rate|scaler?|steps?|epochs?|count|tokens|samples|time(steps?)?|snr|sigma|)"
      R"(positions?|flops?|memory|bytes|rewards?|returns?|ppl|perplexity)($|[./_]))");
  if (is_optimizer_state(tensor) || is_optimizer_moment(tensor) ||
      part_of(tensor) == Part::variance)
    return true;
  return element_count(tensor.shape) == 1 && tensor.role == Role::none &&
         has_match(tensor.name, kLogged);
}

bool may_be_loss(const Tensor& tensor) {
  static const RE2 kLoss(R"((?i)(^|[./_])(loss|losses|criterion)($|[./_]))");
  if (tensor.role != Role::none && tensor.role != Role::output) return false;
  if (tensor.shape.size() > 1 && element_count(tensor.shape) > 1) return false;
  return (tensor.layer_class.view().ends_with("Loss") || has_match(tensor.name, kLoss)) &&
         holds_floats(tensor) && !holds_gradients(tensor) && !is_beside_the_point(tensor);
}

std::size_t end_of_finite_batches(const ScanReport& report) {
  const std::vector<Tensor>& tensors = report.run.tensors;
  // -Inf alone is often a mask that was not allowed.
  const auto bad = std::ranges::find_if(report.checks, [](const TensorCheck& check) {
    return check.findings.has(Flaw::nan) || check.findings.has(Flaw::pos_inf);
  });
  std::size_t end = bad - report.checks.begin();
  if (end == tensors.size()) return end;
  const Label batch = tensors[end].batch;
  while (end > 0 && tensors[end - 1].batch == batch) --end;
  return end;
}

double quantile(std::vector<double> values, double share) {
  const auto place =
      values.begin() + static_cast<std::ptrdiff_t>(share * static_cast<double>(values.size() - 1));
  std::nth_element(values.begin(), place, values.end());
  return *place;
}

}  // namespace

double Series::highest(std::size_t begin, std::size_t end) const {
  double level = points[begin].level;
  for (std::size_t i = begin; i < end; ++i) level = std::max(level, points[i].level);
  return level;
}

double Series::median(std::size_t begin, std::size_t end) const {
  std::vector<double> levels;
  for (std::size_t i = begin; i < end; ++i) levels.push_back(points[i].level);
  return quantile(std::move(levels), 0.5);
}

double Series::noise(std::size_t begin, std::size_t end) const {
  std::vector<double> falls;
  for (std::size_t i = begin + 1; i < end; ++i)
    falls.push_back(std::max(0.0, points[i - 1].level - points[i].level));
  return falls.empty() ? 0 : quantile(std::move(falls), kNoiseQuantile);
}

Series::Course Series::follow(std::size_t from, double usual) const {
  const double near = usual + level_of(kAsUsual);
  Course course{from, from + 1};
  for (; course.back < points.size() && points[course.back].level >= near; ++course.back) {
    if (points[course.back].level > points[course.peak].level) course.peak = course.back;
  }
  return course;
}

std::size_t Series::count_until(std::int64_t batch) const {
  return std::ranges::upper_bound(points, batch, {}, &Point::batch) - points.begin();
}

RunSeries::RunSeries(const ScanReport& report)
    : report_(report),
      end_(end_of_finite_batches(report)),
      groups_(group_by(report.run.tensors.size(),
                       [&](std::size_t i) { return report.run.tensors[i].id().in_any_batch(); })),
      levels_(report.run.tensors.size(), NAN) {
  const std::vector<Tensor>& tensors = report.run.tensors;
  for (std::size_t i = 0; i < end_; ++i) {
    if (!tensors[i].batch || report.checks[i].mask || !holds_floats(tensors[i]) ||
        is_unused(report.checks[i].harmless))
      continue;
    const Statistics statistics = *tensors[i].statistics;
    // What is finite in a step that a loss scaler skips is no measure of it.
    if (statistics.at_least(Flaw::nan) + statistics.at_least(Flaw::pos_inf) > 0) continue;
    const auto size = static_cast<double>(magnitude_of(tensors[i], statistics));
    if (size > 0 && std::isfinite(size)) levels_[i] = static_cast<float>(level_of(size));
  }
  for (std::size_t number = 0; number < groups_.size(); ++number) {
    const Groups::Members members = groups_[number];
    if (members.size() <= kLeastHistory || !holds_gradients(tensors[members[0]])) continue;
    std::size_t seen = 0;
    for (std::size_t i = 0; i < members.size() && seen < kLeastHistory; ++i) {
      if (std::isnan(levels_[members[i]])) continue;
      gradient_level_ = std::max<double>(gradient_level_, levels_[members[i]]);
      ++seen;
    }
  }
  find_losses();
}

/// The shortest name is the total's. Its parts, such as `kl_loss`, may be switched on late.
void RunSeries::find_losses() {
  const Tensor* main = nullptr;
  for (std::size_t number = 0; number < groups_.size(); ++number) {
    const Tensor& tensor = report_.run.tensors[groups_[number][0]];
    if (groups_[number].size() <= kLeastHistory || !may_be_loss(tensor)) continue;
    if (main == nullptr || tensor.name.size() < main->name.size()) {
      main = &tensor;
      losses_.clear();
    }
    if (tensor.name == main->name) losses_.push_back(number);
  }
}

Series RunSeries::make(std::size_t number) const {
  const Groups::Members members = groups_[number];
  const std::vector<Tensor>& tensors = report_.run.tensors;
  const Tensor& first = tensors[members[0]];
  // A loss that can be negative, as a policy's, passes through zero and has no scale of its own.
  const auto is_negative = [&](std::size_t i) {
    return !std::isnan(levels_[i]) && (*tensors[i].statistics).min < 0;
  };
  Series series{Quantity::activation, level_of(kOrdinary), {}};
  if (std::ranges::binary_search(losses_, number) && std::ranges::none_of(members, is_negative)) {
    const bool starts_late =
        first.batch.value_or(0) > tensors[members.back()].batch.value_or(0) / 10;
    series = {Quantity::loss, starts_late ? level_of(kOrdinaryLoss) : -HUGE_VAL, {}};
  } else if (holds_gradients(first)) {
    series = {Quantity::gradient, gradient_level_, {}};
  } else if (first.role == Role::weight || first.in_checkpoint) {
    series = {Quantity::weight, level_of(first.shape.size() > 1 ? kOrdinaryMatrix : kOrdinary), {}};
  }
  for (const std::size_t i : members) {
    if (!std::isnan(levels_[i])) series.points.push_back({i, *tensors[i].batch, levels_[i]});
  }
  return series;
}

Series RunSeries::operator[](std::size_t number) const {
  const Groups::Members members = groups_[number];
  if (members.size() <= kLeastHistory) return {};
  float low = INFINITY;
  float high = -INFINITY;
  for (const std::size_t i : members) {
    low = std::fmin(low, levels_[i]);
    high = std::fmax(high, levels_[i]);
  }
  if (high - low < level_of(kLeastChange) || is_beside_the_point(report_.run.tensors[members[0]]))
    return {};
  return make(number);
}

std::optional<Series> RunSeries::loss(Label rank) const {
  if (losses_.empty()) return std::nullopt;
  const auto own = std::ranges::find_if(losses_, [&](std::size_t number) {
    return report_.run.tensors[groups_[number][0]].rank == rank;
  });
  return make(own == losses_.end() ? losses_.front() : *own);
}

std::vector<std::size_t> RunSeries::all_batches_of(std::size_t tensor) const {
  std::vector<std::size_t> positions;
  for (const std::size_t i : groups_.of(tensor)) {
    if (report_.run.tensors[i].batch) positions.push_back(i);
  }
  return positions;
}

}  // namespace numcheck
