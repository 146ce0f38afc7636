#include "src/engine/compare.hpp"

#include <algorithm>
#include <span>
#include <variant>

#include "src/engine/pair_reader.hpp"
#include "src/engine/schedule.hpp"
#include "src/gpu/offload.hpp"

namespace numcheck {
void serialize(auto& archive, Differences& differences) { archive(as_bytes(differences)); }

namespace {

void add_box(const CompareJob& job, const AxisOrder& order, const Box& box, Differences found,
             Differences& into) {
  for (std::uint64_t* at : {&found.worst, &found.first_mismatch}) {
    if (*at == kNowhere) continue;
    *at = position_of(box, *at / components_in(job.ref.dtype), order, job.ref.shape);
  }
  into.merge(found);
}

/// The first that is stored is not the first in C order, so a box that may hold that is turned.
void add_unordered_box(const CompareJob& job, const AxisOrder& order, const Box& box, Values ref,
                       Values other, Differences& into) {
  const std::uint64_t count = element_count(box.extent) * components_in(job.ref.dtype);
  const Differences found = compare_values(ref, other, count, job.options);
  if (found.first_mismatch == kNowhere ||
      position_of(box, 0, order, job.ref.shape) > into.first_mismatch)
    return add_box(job, order, box, found, into);
  const auto turned = [&](Values values, DType type, Buffer& buffer) {
    const std::size_t size = size_of(type);
    std::byte* out = buffer.reserve(element_count(box.extent) * size);
    copy_strided(values.bytes, dense_strides(box.extent, order, size), out,
                 c_strides(box.extent, size), box.extent, size);
    return Values{values.type, out};
  };
  Buffer ref_buffer, other_buffer;
  add_box(job, c_order(order.size()), box,
          compare_values(turned(ref, job.ref.dtype, ref_buffer),
                         turned(other, job.other.dtype, other_buffer), count, job.options),
          into);
}

void compare_piece(const CompareJob& job, std::uint64_t piece, gpu::Batcher* batcher,
                   Differences& into) {
  const PairPlan plan = plan_pair(job.ref, job.other);
  const AxisOrder& order = plan.cuts.order;
  PairReader reader(job.ref, job.other, plan);
  for (std::uint64_t i = plan.cuts.begin_of(piece); i < plan.cuts.begin_of(piece + 1); ++i) {
    const Box box = plan.cuts.boxes[i];
    const std::uint64_t count = element_count(box.extent) * components_in(job.ref.dtype);
    reader.read(box, [&](const std::byte* a, const std::byte* b) {
      const Values ref{component_of(job.ref.dtype), a};
      const Values other{component_of(job.other.dtype), b};
      if (!std::ranges::is_sorted(order))
        return add_unordered_box(job, order, box, ref, other, into);
      if (batcher == nullptr || !is_float(ref.type) || !is_float(other.type)) {
        return add_box(job, order, box, compare_values(ref, other, count, job.options), into);
      }
      gpu::compare_later(*batcher, ref, other, count, job.options,
                         [&job, order, box, &into](const Differences& found) {
                           add_box(job, order, box, found, into);
                         });
    });
  }
  reader.finish();
}

}  // namespace

std::vector<Outcome<Differences>> compare(std::span<const CompareJob> jobs,
                                          const Compute& compute) {
  const auto size_of_job = [&](std::size_t i) {
    const CompareJob& job = jobs[i];
    const std::uint64_t bytes =
        element_count(job.ref.shape) * (size_of(job.ref.dtype) + size_of(job.other.dtype));
    return JobSize{bytes > kDecodedBoxBytes ? plan_pair(job.ref, job.other).cuts.pieces() : 1,
                   bytes};
  };
  std::vector<Outcome<Differences>> results(jobs.size());
  Schedule<Differences>::run(
      jobs.size(), size_of_job, compute,
      [&](std::size_t job, std::uint64_t piece, gpu::Batcher* batcher, Differences& into) {
        compare_piece(jobs[job], piece, batcher, into);
      },
      [&](std::size_t job, Outcome<Differences>&& outcome) {
        results[job] = std::move(outcome);
        return std::optional<std::size_t>();
      });
  return results;
}

Differences compare_or_throw(const CompareJob& job, const Compute& compute) {
  const Outcome<Differences> outcome = compare({&job, 1}, compute).front();
  if (const auto* failure = std::get_if<Message>(&outcome)) throw Error(*failure);
  return std::get<Differences>(outcome);
}

}  // namespace numcheck
