#include "src/diff/rule/routing.hpp"

#include <algorithm>
#include <numeric>

#include "src/base/text.hpp"
#include "src/diff/measures.hpp"
#include "src/diff/rule/constants.hpp"
#include "src/diff/window.hpp"
#include "src/engine/pair_reader.hpp"

namespace numcheck {
namespace {

using namespace rule;

/// Scores are held in memory whole.
constexpr std::uint64_t kMostScores = 1 << 24;

std::uint64_t width_of(const Shape& shape) { return shape.empty() ? 1 : shape.back(); }
std::uint64_t rows_of(const Shape& shape) {
  return element_count(shape) / std::max<std::uint64_t>(width_of(shape), 1);
}

/// For with_rows_zeroed, where a row is all of the last axis.
Shape row_strides(Shape shape) {
  shape.back() = 1;
  Shape strides = c_strides(shape);
  strides.back() = 0;
  return strides;
}

/// "gate" is a router, and "gate_proj" is not.
bool is_router(const Tensor& tensor) {
  const std::string layer = to_lower(tensor.layer.empty() ? tensor.name : tensor.layer);
  return tensor.role != Role::input && tensor.role != Role::weight && !is_gradient(tensor.role) &&
         (contains(layer, "rout") || contains(layer, "gating") || contains(layer, "moe_logits") ||
          contains(layer, "gate_logits") || layer.ends_with("gate"));
}

/// Both sides of a pair, a row for each token.
struct Table {
  Rows ref, other;

  Table(const CompareJob& job, std::uint64_t rows)
      : ref(read(job.ref, rows)), other(read(job.other, rows)) {}

  static Rows read(const View& view, std::uint64_t rows) {
    const Array values = load(view, {Shape(view.shape.size()), view.shape});
    return values.reshaped<Eigen::RowMajor>(rows, values.size() / rows);
  }
};

bool may_be_scores(const Pair& pair) {
  return pair.error && !pair.by_statistics && pair.evidence.holds_floats &&
         pair.verdict != Verdict::diverged && pair.evidence.role != Role::weight &&
         width_of(pair.shape) > 1 && pair.evidence.count > 0 &&
         element_count(pair.shape) <= kMostScores;
}

/// Whether the best few are in another order in NEW, or tie there.
bool is_reranked(const Table& scores, Eigen::Index row) {
  const auto ref = scores.ref.row(row), other = scores.other.row(row);
  if (ref.hasNaN() || (ref == 0).all()) return false;
  std::vector<Eigen::Index> order(ref.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, std::greater(), [&](Eigen::Index i) { return ref[i]; });
  double best_of_rest = -INFINITY;
  for (std::size_t place = order.size(); place-- > 0;) {
    // Zeros stand for experts that were not chosen.
    const bool is_among_best =
        place < std::min(kMostChosen, (order.size() + 1) / 2) && ref[order[place]] != 0;
    if (is_among_best && other[order[place]] <= best_of_rest) return true;
    best_of_rest = std::max(best_of_rest, other[order[place]]);
  }
  return false;
}

/// Whether both sides chose among the best of REF's scores, give or take the scores' error.
bool are_both_best(const Table& indices, const Table& scores, Eigen::Index row) {
  const auto ref = scores.ref.row(row);
  if (ref.hasNaN()) return false;
  const double slack = 2 * ref.isFinite().select((scores.other.row(row) - ref).abs(), 0).maxCoeff();
  std::vector<double> best(ref.begin(), ref.end());
  std::ranges::partial_sort(best, best.begin() + indices.ref.cols(), std::greater());
  const auto scores_of = [&](const Rows& side) {
    std::vector<double> chosen(side.row(row).begin(), side.row(row).end());
    std::ranges::sort(chosen);
    if (chosen.front() < 0 || chosen.back() >= static_cast<double>(ref.size()) ||
        std::ranges::adjacent_find(chosen) != chosen.end())
      return std::vector<double>();
    for (double& index : chosen) index = ref[static_cast<Eigen::Index>(index)];
    std::ranges::sort(chosen, std::greater());
    return chosen;
  };
  const auto is_best = [&](const Rows& side) {
    return std::ranges::equal(scores_of(side), std::span(best).first(side.cols()),
                              [&](double a, double b) { return b - a <= slack || a == b; });
  };
  return is_best(indices.ref) && is_best(indices.other);
}

/// Each row's relative error, squared.
Array row_errors(const CompareJob& job) {
  const Shape strides = row_strides(job.ref.shape);
  Array errors = Array::Zero(static_cast<Eigen::Index>(rows_of(job.ref.shape)));
  Array sizes = errors;
  const PairPlan plan = plan_pair(job.ref, job.other);
  PairReader reader(job.ref, job.other, plan);
  const std::uint64_t step = strides[plan.cuts.order.back()];
  for (std::uint64_t number = 0; number < plan.cuts.boxes.size(); ++number) {
    const Box box = plan.cuts.boxes[number];
    reader.read(box, [&](const std::byte* ref, const std::byte* other) {
      for_each_stretch(
          box, plan.cuts.order,
          [&](const Shape& position, std::uint64_t start, std::uint64_t length) {
            const std::uint64_t piece = step == 0 ? length : 1;
            std::uint64_t row = dot(position, strides);
            for (std::uint64_t i = start; i < start + length; i += piece, row += step) {
              const Differences sums =
                  compare_values(Values{job.ref.dtype, ref}.from(i),
                                 Values{job.other.dtype, other}.from(i), piece, job.options);
              errors[static_cast<Eigen::Index>(row)] += static_cast<double>(sums.dd);
              sizes[static_cast<Eigen::Index>(row)] += static_cast<double>(sums.aa);
            }
          });
    });
  }
  return (errors == 0).select(0, errors / sizes);
}

}  // namespace

bool is_in_expert(const Tensor& tensor) {
  return tensor.role != Role::weight && contains(to_lower(tensor.name), "expert");
}

bool may_route(const Tensor& tensor) {
  const std::string layer = to_lower(tensor.layer.empty() ? tensor.name : tensor.layer);
  return is_in_expert(tensor) || is_router(tensor) || contains(layer, "moe") ||
         layer.ends_with("mlp") || layer.ends_with("ffn") || layer.ends_with("feed_forward");
}

Routing::Tokens& Routing::tokens_of(std::uint64_t count) {
  return tokens_.try_emplace(count, Tokens{RowSet(count), RowSet(count)}).first->second;
}

void Routing::read_routers(std::size_t end) {
  for (; routers_read_ < end; ++routers_read_) {
    const std::size_t i = batch_[routers_read_];
    if (!may_be_scores(pairs_[i]) || !is_router(runs_.tensor_of(i))) continue;
    const CompareJob job = runs_.job_of(i);
    if (!has_plain_values(pairs_[i], job)) continue;
    const Table scores(job, rows_of(job.ref.shape));
    for (Eigen::Index row = 0; row < scores.ref.rows(); ++row) {
      if (is_reranked(scores, row)) tokens_of(scores.ref.rows()).reranked[row] = true;
    }
  }
}

std::optional<std::size_t> Routing::tied_rows(std::size_t step) {
  const std::size_t place = batch_[step];
  const CompareJob job = runs_.job_of(place);
  const std::uint64_t count = element_count(job.ref.shape);
  if (!has_plain_values(pairs_[place], job) || count > kMostScores) return std::nullopt;
  // A router may return its indices before its scores.
  std::size_t end = step + 1;
  while (end < batch_.size() &&
         runs_.tensor_of(batch_[end]).frame() == runs_.tensor_of(place).frame())
    ++end;
  for (std::size_t other = end; other-- > step - std::min(step, kScoresWithin);) {
    const Pair& pair = pairs_[batch_[other]];
    const std::uint64_t rows = rows_of(pair.shape);
    if (!may_be_scores(pair) ||
        (is_in_expert(runs_.tensor_of(batch_[other])) &&
         !is_router(runs_.tensor_of(batch_[other]))) ||
        (rows != count && rows != rows_of(job.ref.shape)) || count / rows > width_of(pair.shape))
      continue;
    const CompareJob scoring = runs_.job_of(batch_[other]);
    // Scores that have not been judged yet must be as good as those that were.
    if (!has_plain_values(pair, scoring) ||
        (other > step && !is_router(runs_.tensor_of(batch_[other]))))
      continue;
    const Table indices(job, rows), scores(scoring, rows);
    std::vector<Eigen::Index> differing;
    for (Eigen::Index row = 0; row < indices.ref.rows(); ++row) {
      if ((indices.ref.row(row) != indices.other.row(row)).any()) differing.push_back(row);
    }
    if (!std::ranges::all_of(differing,
                             [&](Eigen::Index row) { return are_both_best(indices, scores, row); }))
      continue;
    for (const Eigen::Index row : differing) tokens_of(rows).reranked[row] = true;
    return differing.size();
  }
  return std::nullopt;
}

bool Routing::holds_other_tokens(std::size_t step) {
  if (!is_in_expert(runs_.tensor_of(batch_[step]))) return false;
  read_routers(step);
  const Pair& pair = pairs_[batch_[step]];
  if (tokens_.empty() || pair.reason == Reason::shape) return !tokens_.empty();
  // Other tokens have other values, but of the same sizes.
  return !tokens_.contains(rows_of(pair.shape)) && pair.error->bias <= kMostGain * pair.error->l1;
}

std::optional<std::size_t> Routing::passes_without_flips(
    std::size_t step, FunctionRef<bool(const Differences&)> passes) {
  read_routers(step);
  const Pair& pair = pairs_[batch_[step]];
  const auto known = tokens_.find(rows_of(pair.shape));
  if (known == tokens_.end() || pair.shape.size() < 2) return std::nullopt;
  Tokens& tokens = known->second;
  const CompareJob whole = runs_.job_of(batch_[step]);
  if (!has_plain_values(pair, whole)) return std::nullopt;
  const auto passes_without = [&](const RowSet& rows) {
    const auto count = static_cast<std::size_t>(std::ranges::count(rows, true));
    if (count == 0 || count == rows.size()) return false;
    CompareJob job = whole;
    leave_out(job, std::make_shared<const RowSet>(rows), row_strides(job.ref.shape));
    return passes(without_left_out(compare_or_throw(job, {}), job));
  };
  if (passes_without(tokens.flipped)) return 0;

  const Array errors = row_errors(whole);
  std::vector<double> others;
  for (std::size_t row = 0; row < tokens.flipped.size(); ++row) {
    const double error = errors[static_cast<Eigen::Index>(row)];
    // Padded rows have no error, and say nothing of the others.
    if (!tokens.flipped[row] && (error > 0 || whole.left_out == 0)) others.push_back(error);
  }
  if (others.empty()) return std::nullopt;
  const auto middle = others.begin() + (std::ssize(others) - 1) / 2;
  std::ranges::nth_element(others, middle);
  RowSet flipped = tokens.flipped;
  for (std::size_t row = 0; row < flipped.size(); ++row) {
    const bool stands_out =
        errors[static_cast<Eigen::Index>(row)] > kFlippedOverMedian * kFlippedOverMedian * *middle;
    flipped[row] = flipped[row] || (tokens.reranked[row] && stands_out);
  }
  const auto more = static_cast<std::size_t>(std::ranges::count(flipped, true) -
                                             std::ranges::count(tokens.flipped, true));
  if (more == 0 || !passes_without(flipped)) return std::nullopt;
  tokens.flipped = flipped;
  return more;
}

}  // namespace numcheck
