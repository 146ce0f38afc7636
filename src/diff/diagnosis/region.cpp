#include <algorithm>
#include <array>
#include <bit>
#include <set>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "src/base/text.hpp"
#include "src/diff/diagnosis/diagnose.hpp"
#include "src/engine/pair_reader.hpp"

namespace numcheck {
namespace {

/// Calls visit(a, b, locate) for each ordinary pair of values; locate() gives their flat position.
template <class Visit>
void for_each_value(const CompareJob& job, const Visit& visit) {
  constexpr std::uint64_t kBatch = 1024;
  const PairPlan plan = plan_pair(job.ref, job.other);
  PairReader reader(job.ref, job.other, plan);
  std::array<double, kBatch> a{};
  std::array<double, kBatch> b{};
  for (std::uint64_t number = 0; number < plan.cuts.boxes.size(); ++number) {
    const Box box = plan.cuts.boxes[number];
    const std::uint64_t count = element_count(box.extent);
    reader.read(box, [&](const std::byte* ref, const std::byte* other) {
      for (std::uint64_t done = 0; done < count; done += kBatch) {
        const std::size_t size = std::min(kBatch, count - done);
        widen(Values{job.ref.dtype, ref}.from(done), size, a.data());
        widen(Values{job.other.dtype, other}.from(done), size, b.data());
        for (std::size_t i = 0; i < size; ++i) {
          if (!std::isfinite(a[i] - b[i]) ||
              (a[i] < kHighestFp8Mask && masks_agree(a[i], job.ref.dtype, b[i], job.other.dtype)))
            continue;
          visit(a[i], b[i] * job.options.scale,
                [&] { return position_of(box, done + i, plan.cuts.order, job.ref.shape); });
        }
      }
    });
  }
}

/// The indices along one axis at which wrong values lie.
class Extent {
 public:
  void add(std::uint64_t index) {
    low_ = std::min(low_, index);
    high_ = std::max(high_, index);
    if (indices_.size() <= kKept) indices_.insert(index);
  }

  /// Up to four ranges, in which small holes are filled.
  [[nodiscard]] std::vector<std::pair<std::uint64_t, std::uint64_t>> ranges() const {
    if (indices_.size() > kKept || 3 * indices_.size() >= 2 * (high_ - low_ + 1))
      return {{low_, high_}};
    std::vector<std::pair<std::uint64_t, std::uint64_t>> found;
    for (const std::uint64_t index : indices_) {
      if (found.empty() || index > found.back().second + 1) found.emplace_back(index, index);
      found.back().second = index;
    }
    if (found.size() > 4) return {{low_, high_}};
    return found;
  }

 private:
  static constexpr std::size_t kKept = 4096;
  std::uint64_t low_ = kNowhere, high_ = 0;
  std::set<std::uint64_t> indices_;
};

std::string axis_words(std::size_t axis, std::size_t rank, bool one, const std::string& list) {
  if (axis + 2 < rank)
    return fmt::format("{} {} of axis {}", one ? "index" : "indices", list, axis);
  const std::string_view noun = rank == 1 ? "element" : axis + 1 == rank ? "column" : "row";
  return fmt::format("{}{} {}", noun, one ? "" : "s", list);
}

double beyond(const Tolerance& tolerance, double a, double b) {
  return std::abs(b - a) - (tolerance.atol + tolerance.rtol * std::abs(a));
}

/// An element's error, which is none if a tolerance accepts it.
double error_of(const CompareJob& job, double a, double b, double rms) {
  if (job.options.tolerance && beyond(*job.options.tolerance, a, b) <= 0) return 0;
  return std::abs(b - a) / (std::abs(a) + rms);
}

struct Survey {
  /// The error above which an element is wrong.
  double threshold = 0;
  std::uint64_t wrong = 0;
};

/// Errors are binned by their power of two. A fault stands apart from the rounding by a gap.
Survey survey(const DivergentPair& given, double rms) {
  constexpr int kLowest = -62;
  std::array<std::uint64_t, 128> bins{};
  for_each_value(given.job, [&](double a, double b, const auto&) {
    const int exponent =
        static_cast<int>(std::bit_cast<std::uint64_t>(error_of(given.job, a, b, rms)) >> 52) - 1023;
    ++bins[static_cast<std::size_t>(std::clamp(exponent - kLowest, 0, 127))];
  });
  const std::uint64_t count = given.pair.evidence.compared;
  Survey found{.wrong = count};
  for (std::size_t bin = 0; bin < bins.size(); ++bin) {
    found.wrong -= std::min(found.wrong, bins[bin]);
    found.threshold = std::ldexp(1.0, static_cast<int>(bin) + 1 + kLowest);
    const bool in_gap = 2 * found.wrong <= count && bin + 1 < bins.size() && bins[bin + 1] == 0;
    const bool is_rounding =
        found.threshold < given.rounding / 64 && given.pair.evidence.holds_floats &&
        !given.pair.evidence.within_tolerance && given.pair.reason != Reason::exact;
    if ((in_gap && !is_rounding) || found.threshold >= 2 * given.rounding) break;
  }
  return found;
}

}  // namespace

std::optional<std::uint64_t> find_worst_violation(const CompareJob& job) {
  std::optional<std::uint64_t> worst;
  double largest = 0;
  for_each_value(job, [&](double a, double b, const auto& locate) {
    if (const double excess = beyond(*job.options.tolerance, a, b); excess > largest) {
      largest = excess;
      worst = locate();
    }
  });
  return worst;
}

std::optional<Diagnosis> find_region(const DivergentPair& given) {
  const Shape& shape = given.pair.shape;
  const PairEvidence& all = given.pair.evidence;
  if (all.count < 4 || !all.is_concentrated) return std::nullopt;
  const double rms = all.rms;
  const Survey found = survey(given, rms);
  if (found.wrong == 0 || 2 * found.wrong > all.compared) return std::nullopt;

  std::vector<Extent> extents(shape.size());
  const Shape strides = c_strides(shape);
  double inside = 0;
  double outside = 0;
  bool all_zero = true;
  for_each_value(given.job, [&](double a, double b, const auto& locate) {
    const double error = error_of(given.job, a, b, rms);
    (error < found.threshold ? outside : inside) += error;
    if (error < found.threshold) return;
    all_zero = all_zero && b == 0;
    const std::uint64_t flat = locate();
    for (std::size_t axis = 0; axis < shape.size(); ++axis)
      extents[axis].add(flat / strides[axis] % shape[axis]);
  });
  inside /= static_cast<double>(found.wrong);
  outside /= static_cast<double>(all.compared - found.wrong);
  if (outside > given.rounding / 4 || inside < 20 * outside) return std::nullopt;

  std::vector<std::string> parts;
  std::uint64_t cells = 1;
  // Amplified rounding ruins single elements and whole rows. A kernel's fault has edges in a row.
  constexpr std::uint64_t kLeastEdge = 8;
  bool has_edges = false;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    std::vector<std::string> list;
    std::uint64_t covered = 0;
    for (const auto& [low, high] : extents[axis].ranges()) {
      list.push_back(low == high ? fmt::format("{}", low) : fmt::format("{}-{}", low, high));
      covered += high - low + 1;
    }
    if (covered >= shape[axis] - shape[axis] / 20) covered = shape[axis];
    cells *= covered;
    has_edges = axis + 1 == shape.size() && list.size() == 1 && covered >= kLeastEdge &&
                covered < shape[axis];
    if (covered < shape[axis])
      parts.push_back(axis_words(axis, shape.size(), covered == 1,
                                 fmt::format("{}", fmt::join(list, " and "))));
  }
  if (2 * cells > all.count || (4 * found.wrong < cells && found.wrong > 4)) return std::nullopt;
  return Diagnosis{
      Diagnosis::Kind::localized,
      fmt::format("only {}{}", fmt::join(parts, ", "), all_zero ? ", where NEW is zero" : ""),
      all_zero || has_edges};
}

}  // namespace numcheck
