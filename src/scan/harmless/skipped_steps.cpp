#include "src/scan/harmless/skipped_steps.hpp"

#include <algorithm>
#include <span>
#include <unordered_map>
#include <unordered_set>

#include "src/base/text.hpp"
#include "src/classify/gradients.hpp"
#include "src/classify/kinds.hpp"
#include "src/classify/layers.hpp"
#include "src/classify/saved_state.hpp"

namespace numcheck {
namespace {

/// A scaler halves its scale at each skipped step, so it has no more to try after so many.
constexpr std::ptrdiff_t kMostSkips = 50;
/// More than these at the end of a dump may be a fault that no scale cures.
constexpr std::ptrdiff_t kMostSkipsWithoutCure = 2;
/// A scale that is too high may pass one step by luck, and then need a few more halvings.
constexpr std::int64_t kSpareSkips = 3;

enum class Change : std::uint8_t { none, some, unknown };

/// One batch that has weights, on all ranks: they skip a step together.
struct Step {
  Label batch;
  bool has_gradients = false, bad_gradients = false, bad_weights = false;
  /// It has a finding that skipping does not excuse, or a tensor that could not be read.
  bool bad_forward = false;
  /// Its forward pass has NaN that is allowed, but that may have made the gradients'.
  bool allowed_nan = false;
  /// Of the weights, from this step to the next.
  Change change = Change::unknown;

  [[nodiscard]] bool is_sound() const { return has_gradients && !bad_gradients; }
};

/// Consecutive steps with the same weights.
using Stretch = std::span<const Step>;

std::ptrdiff_t count_bad(Stretch steps) {
  return std::ranges::count_if(steps, &Step::bad_gradients);
}

/// Which tensors are the weights that an optimizer updates.
class Parameters {
 public:
  explicit Parameters(const ScanReport& report, std::size_t end) {
    std::unordered_set<Name> seen, seen_bad;
    for (std::size_t i = 0; i < end; ++i) {
      const Tensor& tensor = report.run.tensors[i];
      if (!scaled(tensor)) {
        has_roles_ = has_roles_ || is_weight(tensor);
        continue;
      }
      if (seen.insert(tensor.name).second) with_gradient_.insert(parameter_in(tensor.name));
      if (report.checks[i].findings.any_non_finite() && seen_bad.insert(tensor.name).second)
        with_bad_gradient_.insert(parameter_in(tensor.name));
    }
  }

  /// As is_scaled, once for each name.
  bool scaled(const Tensor& tensor) {
    const auto known = scaled_.try_emplace(tensor.name);
    if (known.second) known.first->second = is_scaled(tensor);
    return known.first->second;
  }

  /// Of a tensor that is not scaled. Where no name ends as a weight's, its gradient shows it.
  bool includes(const Tensor& tensor) {
    const auto known = included_.try_emplace(tensor.name);
    if (!known.second) return known.first->second;
    const std::string parameter = parameter_in(tensor.name);
    const bool is_one = is_weight(tensor) || (!has_roles_ && tensor.role == Role::none &&
                                              with_gradient_.contains(parameter));
    are_trained_ = are_trained_ || (is_one && (with_bad_gradient_.contains(parameter) ||
                                               with_bad_gradient_.contains(tensor.layer.str())));
    return known.first->second = is_one;
  }

  /// Whether a bad gradient belongs to one of those included, which is therefore not frozen.
  [[nodiscard]] bool are_trained() const { return are_trained_; }

 private:
  /// The forward pass updates a running statistic, skipped or not. Flax's biases alone have a role.
  static bool is_weight(const Tensor& tensor) {
    return holds_floats(tensor) && !is_running_statistic(tensor) &&
           (tensor.role == Role::weight || tensor.name.view().ends_with("kernel"));
  }

  std::unordered_map<Name, bool> scaled_, included_;
  std::unordered_set<std::string> with_gradient_, with_bad_gradient_;
  bool has_roles_ = false, are_trained_ = false;
};

/// The first tensor of each name and rank in a batch. A later one may be from after the step.
using Weights = std::unordered_map<TensorId, const Tensor*, KeyHash>;

Change compare_weights(const Weights& earlier, const Weights& later) {
  Change change = Change::none;
  for (const auto& [id, weight] : earlier) {
    const auto next = later.find(id);
    if (next == later.end()) {
      change = Change::unknown;
      continue;
    }
    const Statistics statistics = *weight->statistics;
    if (!look_alike(statistics, *next->second->statistics)) return Change::some;
    // An update may leave the extremes as they were, and need not show in a few digits.
    if (statistics.resolution > 0 ||
        !(is_known(statistics.l2) || is_known(statistics.mean) || statistics.count == 0U))
      change = Change::unknown;
  }
  return change;
}

void add_tensor(Step& step, const ScanReport& report, std::size_t i, bool scaled) {
  const Tensor& tensor = report.run.tensors[i];
  const TensorCheck& check = report.checks[i];
  const Operation* operation = report.run.operation_of(tensor);
  const bool is_bad = check.findings.any_non_finite();
  if (tensor.error || (operation != nullptr && operation->link) || (is_bad && !scaled))
    step.bad_forward = true;
  if (scaled) {
    step.has_gradients = step.has_gradients || !tensor.error;
    step.bad_gradients =
        step.bad_gradients || is_bad || (tensor.flaws_allowed && check.allowed.any_non_finite());
  } else if (check.allowed.has(Flaw::nan) || check.allowed.has(Flaw::pos_inf)) {
    step.allowed_nan = true;
  }
}

std::vector<Step> list_steps(const ScanReport& report, std::size_t end, Parameters& parameters) {
  const std::vector<Tensor>& tensors = report.run.tensors;
  std::vector<Step> steps;
  Weights earlier;
  for (std::size_t i = 0; i < end;) {
    Step step{tensors[i].batch};
    Weights weights;
    for (; i < end && tensors[i].batch == step.batch; ++i) {
      const Tensor& tensor = tensors[i];
      const bool scaled = parameters.scaled(tensor);
      add_tensor(step, report, i, scaled);
      if (scaled || tensor.error || !parameters.includes(tensor)) continue;
      weights.try_emplace(TensorId{{{}, tensor.rank}, tensor.name}, &tensor);
      step.bad_weights = step.bad_weights || report.checks[i].findings.any_non_finite() ||
                         report.checks[i].allowed.has(Flaw::nan);
    }
    if (!step.batch || weights.empty()) continue;
    if (!steps.empty()) steps.back().change = compare_weights(earlier, weights);
    steps.push_back(step);
    earlier = std::move(weights);
  }
  return steps;
}

/// Tells skipped steps from weights that stay the same for another reason: they are frozen, or
/// gradients are accumulated over several batches.
class SkipFinder {
 public:
  SkipFinder(Stretch steps, bool are_trained) : steps_(steps), are_trained_(are_trained) {
    for (std::size_t begin = 0, i = 0; i < steps.size(); ++i) {
      if (steps[i].change == Change::none) continue;
      stretches_.push_back(steps.subspan(begin, i + 1 - begin));
      begin = i + 1;
    }
    for (const Stretch stretch : stretches_) {
      if (!ends_in_update(stretch) || count_bad(stretch) > 0) continue;
      usual_length_ = std::min(usual_length_.value_or(SIZE_MAX), stretch.size());
    }
    for (const Stretch stretch : stretches_) {
      if (!ends_in_update(stretch) || count_bad(stretch) == 0) continue;
      dumped_before_ |= stretch.front().bad_gradients && !stretch.back().bad_gradients;
      dumped_after_ |= follows_its_update(stretch) && usual_length_ == 1U;
    }
    nan_can_be_harmless_ = std::ranges::any_of(
        steps, [](const Step& step) { return step.allowed_nan && step.is_sound(); });
  }

  [[nodiscard]] SkippedSteps find() const {
    SkippedSteps skipped;
    const auto accumulated = static_cast<std::int64_t>(usual_length_.value_or(1));
    std::int64_t bad = 0, good = 0;
    for (const Stretch stretch : stretches_) {
      // Until its first update, a scaler is still looking for a scale.
      if (stretch.data() != steps_.data()) bad += count_bad(stretch);
      good += std::ranges::count_if(stretch, &Step::is_sound);
      if (are_too_many_skips(bad, good, accumulated)) continue;
      for (const Step& step : shows_skips(stretch) ? stretch : skips_before_a_fault(stretch)) {
        if (step.bad_gradients && !step.bad_forward && !step.bad_weights &&
            (!step.allowed_nan || nan_can_be_harmless_))
          skipped.batches.insert(step.batch);
      }
    }
    if (!dumped_before_ && !dumped_after_ && steps_.size() > 1 && ends_in_update(steps_.first(1)) &&
        !steps_[0].bad_forward && !steps_[1].bad_forward)
      skipped.first_in_doubt = steps_[0].batch;
    std::size_t open = steps_.size();
    while (open > 0 && steps_[open - 1].change != Change::some) --open;
    if (open == steps_.size() || std::ssize(steps_.subspan(open)) > kMostSkips + 1) return skipped;
    skipped.open_from = steps_[open].batch;
    skipped.has_other_finding = std::ranges::any_of(steps_.subspan(open), &Step::bad_forward);
    return skipped;
  }

 private:
  static bool ends_in_update(Stretch stretch) { return stretch.back().change == Change::some; }

  /// Where weights are dumped after the step, a stretch begins with the step that made them.
  static bool follows_its_update(Stretch stretch) {
    return !stretch.front().bad_gradients && count_bad(stretch) + 1 == std::ssize(stretch);
  }

  [[nodiscard]] bool shows_skips(Stretch stretch) const {
    const std::ptrdiff_t bad = count_bad(stretch);
    if (bad == 0 || bad > kMostSkips) return false;
    return ends_in_update(stretch) ? skips_before_an_update(stretch) : skips_at_the_end(stretch);
  }

  [[nodiscard]] bool skips_before_an_update(Stretch stretch) const {
    const Step& next = *(&stretch.back() + 1);
    // The bad gradients may have been added to later ones, and have spoiled the weights so.
    if (next.bad_weights && usual_length_ != 1U) return false;
    // A skipped update makes the weights last longer than they usually do.
    const bool is_longer = stretch.size() > usual_length_.value_or(1);
    if (!stretch.back().bad_gradients) return is_longer;
    if (dumped_before_ || next.bad_gradients || next.bad_weights) return false;
    if (stretch.data() == steps_.data() && count_bad(stretch) == std::ssize(stretch))
      return is_longer || dumped_after_;
    return is_longer && follows_its_update(stretch);
  }

  /// No update follows, so the earlier ones must show that every step makes one.
  [[nodiscard]] bool skips_at_the_end(Stretch stretch) const {
    const std::ptrdiff_t bad = count_bad(stretch);
    if (usual_length_ != 1U || std::ranges::count_if(stretch, &Step::is_sound) > 1) return false;
    if (stretch.back().is_sound()) return true;
    return bad <= kMostSkipsWithoutCure &&
           (!stretch.back().bad_gradients || (!dumped_before_ && follows_its_update(stretch)));
  }

  /// The skips that a bad forward pass follows with the same weights must not hide it.
  [[nodiscard]] Stretch skips_before_a_fault(Stretch stretch) const {
    const auto fault = std::ranges::find_if(stretch, &Step::bad_forward);
    if (fault == stretch.end()) return {};
    const Stretch before = stretch.first(static_cast<std::size_t>(fault - stretch.begin()));
    const bool would_have_changed =
        usual_length_ == 1U || (are_trained_ && count_bad(before) == std::ssize(before));
    return would_have_changed && count_bad(before) <= kMostSkips ? before : Stretch();
  }

  Stretch steps_;
  bool are_trained_;
  std::vector<Stretch> stretches_;
  /// How many batches one update takes, if a stretch of finite gradients shows it.
  std::optional<std::size_t> usual_length_;
  /// Whether some stretch shows when a batch's weights were dumped: before its step, or after.
  bool dumped_before_ = false, dumped_after_ = false;
  /// Whether some step has finite gradients despite NaN in its forward pass.
  bool nan_can_be_harmless_ = false;
};

}  // namespace

bool is_scaled(const Tensor& tensor) {
  return is_gradient(tensor.role) || contains(tensor.name, "scaled_loss") ||
         (tensor.role != Role::input && tensor.role != Role::output &&
          names_gradient(tensor.name) && !is_optimizer_state(tensor));
}

bool are_too_many_skips(std::int64_t skipped, std::int64_t good, std::int64_t accumulated) {
  // Each skip undoes one doubling of the scale, and a doubling takes at least one good step.
  return skipped > good + kSpareSkips * accumulated;
}

SkippedSteps find_skipped_steps(const ScanReport& report, std::size_t end) {
  Parameters parameters(report, end);
  const std::vector<Step> steps = list_steps(report, end, parameters);
  return SkipFinder(steps, parameters.are_trained()).find();
}

}  // namespace numcheck
