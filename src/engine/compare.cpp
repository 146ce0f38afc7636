#include "src/engine/compare.hpp"

#include "src/engine/pair_reader.hpp"
#include "src/engine/schedule.hpp"

namespace numcheck {
namespace {

Compared compare_piece(const CompareJob& job, std::uint64_t piece) {
  const PairPlan plan = plan_pair(job.ref, job.other);
  const std::size_t components = components_in(job.ref.dtype);
  Compared result;
  try {
    PairReader reader(job.ref, job.other, plan);
    for (std::uint64_t i = plan.cuts.begin_of(piece); i < plan.cuts.begin_of(piece + 1); ++i) {
      const Box box = plan.cuts.boxes[i];
      reader.read(box, [&](const std::byte* a, const std::byte* b) {
        Differences found =
            compare_values({component_of(job.ref.dtype), a}, {component_of(job.other.dtype), b},
                           element_count(box.extent) * components, job.options);
        for (std::uint64_t* at : {&found.worst, &found.first_mismatch}) {
          if (*at != kNowhere)
            *at = position_of(box, *at / components, plan.cuts.order, job.ref.shape);
        }
        result.differences.merge(found);
      });
    }
    reader.finish();
  } catch (const OtherSideError& failure) {
    result.other_error = failure.what();
  }
  return result;
}

}  // namespace

void Compared::merge(const Compared& next) {
  differences.merge(next.differences);
  if (other_error.empty()) other_error = next.other_error;
}

std::vector<Compared> compare(std::span<const CompareJob> jobs, const Compute& compute) {
  std::vector<JobSize> sizes;
  sizes.reserve(jobs.size());
  for (const CompareJob& job : jobs) {
    const std::uint64_t bytes =
        element_count(job.ref.shape) * (size_of(job.ref.dtype) + size_of(job.other.dtype));
    sizes.push_back(
        {bytes > kDecodedBoxBytes ? plan_pair(job.ref, job.other).cuts.pieces() : 1, bytes});
  }
  std::vector<Compared> results(jobs.size());
  Schedule<Compared>::run(
      sizes, compute,
      [&](std::size_t job, std::uint64_t piece) { return compare_piece(jobs[job], piece); },
      [&](std::size_t job, Outcome<Compared>&& outcome) {
        if (auto* failure = std::get_if<std::string>(&outcome)) {
          results[job].ref_error = std::move(*failure);
        } else {
          results[job] = std::get<Compared>(std::move(outcome));
        }
        return std::optional<std::size_t>();
      });
  return results;
}

}  // namespace numcheck
