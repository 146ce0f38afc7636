#include <algorithm>
#include <array>

#include "src/base/paths.hpp"
#include "src/base/text.hpp"
#include "src/classify/caches.hpp"
#include "src/classify/magnitude.hpp"
#include "src/classify/saved_state.hpp"
#include "src/scan/suspects/rules.hpp"

namespace numcheck {
namespace {

using Kind = Suspect::Kind;

/// Trained matrices stay far below the first, and gains and biases below the second.
constexpr Number kLargestMatrixValue = 1e4, kLargestParameterValue = 1e6;
/// Pointers and integers that are read as f32 mostly lie beyond these.
constexpr Number kHuge = 1e20, kTiny = 1e-30;
/// Scaling each block of 16 by its own maximum saturates 1 value in 13.
constexpr Number kMostSaturated = 0.1;
constexpr std::uint64_t kLeastForShares = 256;

/// One rank's share of a weight may well be empty, and so may what a running job holds.
std::optional<Suspect> find_empty(const Run& run, const Subject& subject) {
  const Tensor& tensor = subject.tensor;
  if (subject.part != Part::gain || tensor.rank || run.order == Order::manifest ||
      tensor.shape.size() != 1) {
    return std::nullopt;
  }
  return subject.suspect(Kind::empty,
                         "it has no values, as when a sharded model is saved without gathering");
}

struct Range {
  std::string_view what;
  Number low, high;
};

std::optional<Range> range_of(const Subject& subject) {
  static constexpr std::array<Range, 9> kOutputs = {{{"Softmax", 0, 1},
                                                     {"Sigmoid", 0, 1},
                                                     {"Tanh", -1, 1},
                                                     {"ReLU", 0, INFINITY},
                                                     {"ReLU6", 0, 6},
                                                     {"MSELoss", 0, INFINITY},
                                                     {"L1Loss", 0, INFINITY},
                                                     {"BCELoss", 0, INFINITY},
                                                     {"CrossEntropyLoss", 0, INFINITY}}};
  const Tensor& tensor = subject.tensor;
  if (subject.part == Part::variance) return Range{"variance", 0, INFINITY};
  if (is_mean_of_squares(tensor)) return Range{"mean of squares", 0, INFINITY};
  if (tensor.role != Role::output && tensor.role != Role::none) return std::nullopt;
  // Names prove less: relu is often a LeakyReLU, and softmax a LogSoftmax.
  const std::string_view layer = tensor.layer;
  if (tensor.layer_class.empty() && subject.statistics.max > 0 && last_part(layer) == "softmax")
    return kOutputs[0];
  const auto* known = std::ranges::find(kOutputs, tensor.layer_class.view(), &Range::what);
  return known == kOutputs.end() ? std::nullopt : std::optional(*known);
}

std::optional<Suspect> find_impossible(const Subject& subject) {
  // A kernel in bf16 may overshoot by a step or two.
  constexpr Number kRounding = 1.02;
  const Statistics& statistics = subject.statistics;
  const std::optional<Range> range = range_of(subject);
  if (!range) return std::nullopt;
  const bool is_low = statistics.min < kRounding * range->low;
  if (!is_low && !(statistics.max > kRounding * range->high)) return std::nullopt;
  return subject.suspect(Kind::impossible, "it holds {:.3g}, though a {} is never {} {:g}",
                         is_low ? statistics.min : statistics.max, range->what,
                         is_low ? "below" : "above", is_low ? range->low : range->high);
}

/// The bound at which a clamp to f16's range has held the values. Transformers stays 1,000 below
/// the end, which is 64512 in f16. Values that were once bf16 may be that by chance.
std::optional<Number> f16_bound(const Subject& subject) {
  constexpr Number kNearEnd = 6e4, kFarOut = 1e4;
  const Statistics& statistics = subject.statistics;
  const bool is_f16 = subject.tensor.dtype == DType::f16;
  const auto is_bound = [&](Number value) {
    return value == 65504 || value == 64504 || (is_f16 && value == 64512);
  };
  if (is_bound(statistics.max) ||
      (is_f16 && statistics.max >= kNearEnd && statistics.min == -statistics.max)) {
    return statistics.max;
  }
  // The lowest value alone is how masks are written, so the other end must be far out as well.
  if (is_bound(-statistics.min) && statistics.max > kFarOut) return statistics.min;
  return std::nullopt;
}

std::optional<Suspect> find_clamped(const Subject& subject) {
  const Statistics& statistics = subject.statistics;
  const std::optional<DType> type = subject.tensor.dtype;
  if (!varies(statistics)) return std::nullopt;
  if (type && is_fp8(*type)) {
    const Number share = static_cast<Number>(statistics.saturated.value_or(0)) / subject.count();
    // The scales of blocks are themselves scaled to fill their type.
    if (subject.count() < kLeastForShares || share <= kMostSaturated ||
        contains(own_name(subject.tensor), "scale"))
      return std::nullopt;
    return subject.suspect(Kind::clamped, "{:.0f}% of its values sit at {:g}, where {} ends",
                           100 * share, max_finite(*type), name_of(*type));
  }
  if (const std::optional<Number> bound = f16_bound(subject)) {
    return subject.suspect(
        Kind::clamped, "its values stop at exactly {:g}, as after a clamp to f16's range", *bound);
  }
  // Elsewhere than in a layer's output, it may stand for "none", as in a table of distances.
  if (subject.tensor.role != Role::output || !type || !is_float(*type) ||
      statistics.max != max_finite(*type))
    return std::nullopt;
  return subject.suspect(Kind::clamped, "it holds {}'s largest value, as where Inf was replaced",
                         name_of(*type));
}

/// Small integers and the high halves of pointers are subnormal as f32. So are the channels that
/// weight decay has killed, but those show in many tensors, and a softmax's tail.
bool has_stray_subnormals(Peers& peers, const Subject& subject) {
  // A result is also its parent's, and the next layer's input.
  constexpr std::size_t kCopies = 4;
  const Statistics& statistics = subject.statistics;
  if (subject.tensor.dtype == DType::f16 || !has_many_subnormals(statistics)) return false;
  const auto others = [&](Part part) { return peers.others_beside(subject.position, part); };
  if (subject.part == Part::matrix || subject.part == Part::gain) {
    return others(subject.part) &&
           others(Part::matrix).with_subnormals + others(Part::gain).with_subnormals == 0;
  }
  return subject.tensor.role == Role::output && (statistics.min < 0 || statistics.max > 1) &&
         others(Part::activation).count > kCopies &&
         others(Part::activation).with_subnormals <= kCopies;
}

std::optional<Suspect> find_junk(Peers& peers, const Subject& subject) {
  const Statistics& statistics = subject.statistics;
  const Tensor& tensor = subject.tensor;
  // Any magnitude is at home in f64. fp8 weights are scaled, and packed ones form one column.
  const DType type = tensor.dtype.value_or(DType::f32);
  if (type == DType::f64 || !is_float(type) || is_fp8(type) || subject.count() < 2 ||
      (subject.part == Part::matrix && tensor.shape.size() == 2 && tensor.shape[1] == 1)) {
    return std::nullopt;
  }
  const Number largest = magnitude_of(tensor, statistics);
  if ((largest >= kHuge && statistics.abs_min_nonzero <= kTiny) ||
      has_stray_subnormals(peers, subject)) {
    return subject.suspect(Kind::junk,
                           "its magnitudes run from {:.1g} to {:.1g}, as in uninitialised memory",
                           statistics.abs_min_nonzero, largest);
  }
  const bool is_trained = subject.part == Part::matrix || subject.part == Part::gain ||
                          (tensor.role == Role::weight && own_name(tensor) == "bias");
  if (!is_trained) return std::nullopt;
  if (largest >= (subject.part == Part::matrix ? kLargestMatrixValue : kLargestParameterValue)) {
    return subject.suspect(
        Kind::junk, "it reaches {:.2g}, far beyond a trained weight; was it never initialised?",
        largest);
  }
  if (!(statistics.abs_max > 0 && statistics.abs_max <= kTiny)) return std::nullopt;
  return subject.suspect(Kind::junk, "no value is above {:.1g}, as in uninitialised memory",
                         statistics.abs_max);
}

/// A mask's values are chosen to be extreme, and a cache's unused slots hold anything.
bool may_hold_anything(const Tensor& tensor) {
  return to_lower(own_name(tensor)).ends_with("mask") || is_kv_cache(tensor);
}

}  // namespace

std::optional<Suspect> judge_by_role(const Run& run, Peers& peers, const Subject& subject) {
  if (subject.statistics.count == 0U) return find_empty(run, subject);
  if (auto impossible = find_impossible(subject)) return impossible;
  std::optional<Suspect> extreme = find_junk(peers, subject);
  if (!extreme) extreme = find_clamped(subject);
  return extreme && !may_hold_anything(subject.tensor) ? extreme : std::nullopt;
}

}  // namespace numcheck
