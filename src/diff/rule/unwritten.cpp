#include "src/diff/rule/unwritten.hpp"

#include "src/diff/rule/constants.hpp"
#include "src/diff/window.hpp"

namespace numcheck {
namespace {

using namespace rule;

constexpr std::uint64_t kReach = 2 * kUnwrittenRun;

/// Looks at the part of a row that lies around one element.
std::optional<std::uint64_t> find_around(const CompareJob& job, std::uint64_t element,
                                         double error) {
  const Shape& shape = job.ref.shape;
  Box box{unravel(element, shape), Shape(shape.size(), 1)};
  const std::uint64_t middle = box.offset.back();
  box.offset.back() -= std::min(middle, kReach);
  box.extent.back() = std::min(middle + kReach, shape.back()) - box.offset.back();
  const Array ref = load(job.ref, box), other = load(job.other, box);
  const auto length = static_cast<Eigen::Index>(kUnwrittenRun);
  for (Eigen::Index start = 0; start + length <= ref.size(); ++start) {
    const auto ours = ref.segment(start, length).abs();
    if ((other.segment(start, length) == 0).all() && ours.minCoeff() > 0 &&
        ours.mean() > kUnwrittenOverError * error)
      return dot(box.offset, c_strides(shape)) + static_cast<std::uint64_t>(start);
  }
  return std::nullopt;
}

}  // namespace

std::optional<std::uint64_t> find_unwritten(const PairedRuns& runs, const Pair& pair,
                                            std::size_t place) {
  // After a ReLU, and in a gradient through one, zeros come and go with rounding.
  if (!pair.worst || pair.shape.empty() || !(pair.error->peak > kUnwrittenPeak) ||
      pair.evidence.has_many_zeros || is_gradient(pair.evidence.role))
    return std::nullopt;
  // The mean error, which a few huge values do not dominate.
  const double error = pair.error->l1 * pair.evidence.rms / pair.evidence.spikiness;
  try {
    const CompareJob job = runs.job_of(place);
    if (!has_plain_values(pair, job)) return std::nullopt;
    const std::optional<std::uint64_t> at_worst = find_around(job, *pair.worst, error);
    return at_worst ? at_worst : find_around(job, element_count(pair.shape) - 1, error);
  } catch (const Error&) {
    // All of it was read once, and judged by that.
    return std::nullopt;
  }
}

}  // namespace numcheck
