#include "src/scan/harmless/readings.hpp"

#include <algorithm>
#include <array>

#include "src/engine/rewritten_views.hpp"
#include "src/engine/schedule.hpp"
#include "src/engine/tiling.hpp"
#include "src/kernels/flaws.hpp"

namespace numcheck {
namespace {

constexpr std::array kNonFinite = {Flaw::nan, Flaw::pos_inf, Flaw::neg_inf};
/// One bad token may well be the mirror image of one that is padding.
constexpr std::int64_t kFewestRowsToShowALayout = 2;

/// Where each flaw first occurs in a row that one reading takes to be used.
struct FirstUsed {
  FirstPositions at;

  void serialize(auto& archive) { archive(as_bytes(at)); }
};

/// The partial result for some boxes of a tensor.
struct UsedFlaws {
  std::vector<FirstUsed> by_reading;

  void merge(const UsedFlaws& other) {
    for (std::size_t i = 0; i < by_reading.size(); ++i) {
      FirstPositions& first = by_reading[i].at;
      for (const Flaw flaw : kNonFinite)
        first[flaw] = std::min(first[flaw], other.by_reading[i].at[flaw]);
    }
  }
  void serialize(auto& archive) { archive(by_reading); }
};

ReadPlan plan_for(const Tensor& tensor) {
  return plan_reading(tensor.shape, tensor.source()->storage(), size_of(*tensor.dtype));
}

void search_box(const Tensor& tensor, const Reading& reading, const Box& box,
                const AxisOrder& order, const std::byte* values, FirstPositions& first) {
  const Statistics statistics = *tensor.statistics;
  const DType type = *tensor.dtype;
  const Shape strides = c_strides(tensor.shape);
  const std::size_t along = order.back();
  const bool is_one_row =
      reading.layout.strides[along] == 0 && !(reading.has_keys && along + 1 == strides.size());
  Shape position;
  for_each_stretch(box, order, [&](const Shape& from, std::uint64_t start, std::uint64_t length) {
    position = from;
    const std::uint64_t step = is_one_row ? length : 1;
    for (std::uint64_t i = 0; i < length; i += step, position[along] += step) {
      if (reading.is_unused(position)) continue;
      const std::uint64_t flat = dot(position, strides);
      for (const Flaw flaw : kNonFinite) {
        if (statistics.at_least(flaw) == 0 || first[flaw] < flat) continue;
        const std::uint64_t found =
            find_flaw(component_of(type), values + (start + i) * size_of(type),
                      step * components_in(type), flaw, {});
        if (found != kNowhere)
          first[flaw] = std::min(first[flaw], flat + found / components_in(type) * strides[along]);
      }
    }
  });
}

/// One result for each tensor, which is empty if it could not be read.
std::vector<UsedFlaws> search(const Run& run, std::span<const Doubted> doubted,
                              const Compute& compute) {
  std::vector<UsedFlaws> results(doubted.size());
  const auto tensor_of = [&](std::size_t job) -> const Tensor& {
    return run.tensors[doubted[job].tensor];
  };
  Schedule<UsedFlaws>::run(
      doubted.size(),
      [&](std::size_t job) {
        return JobSize{plan_for(tensor_of(job)).pieces(), tensor_of(job).bytes()};
      },
      {.threads = compute.threads, .cluster = compute.cluster},
      [&](std::size_t job, std::uint64_t piece, gpu::Batcher* /*batcher*/, UsedFlaws& into) {
        const Tensor& tensor = tensor_of(job);
        const std::vector<Reading>& readings = doubted[job].readings;
        into.by_reading.resize(readings.size());
        const ReadPlan plan = plan_for(tensor);
        const std::shared_ptr<const Source> source = tensor.source();
        const std::unique_ptr<Reader> reader = source->open();
        for (std::uint64_t i = plan.begin_of(piece); i < plan.begin_of(piece + 1); ++i) {
          const Box box = plan.boxes[i];
          reader->read(box, [&](const std::byte* values) {
            for (std::size_t r = 0; r < readings.size(); ++r)
              search_box(tensor, readings[r], box, plan.order, values, into.by_reading[r].at);
          });
        }
        reader->finish();
      },
      [&](std::size_t job, Outcome<UsedFlaws>&& outcome) -> std::optional<std::size_t> {
        if (std::holds_alternative<UsedFlaws>(outcome))
          results[job] = std::get<UsedFlaws>(std::move(outcome));
        return std::nullopt;
      });
  return results;
}

/// Bad values that fill all the unused rows and nothing else show that a reading is the right one.
bool fills_exactly(const Tensor& tensor, const Reading& reading, const FirstPositions& used) {
  return std::ranges::all_of(kNonFinite, [&](Flaw flaw) { return used[flaw] == kNowhere; }) &&
         (*tensor.statistics).non_finite() ==
             reading.count_unused(tensor.shape) * components_in(*tensor.dtype) &&
         std::ranges::count(*reading.unused, true) >= kFewestRowsToShowALayout;
}

}  // namespace

bool Reading::is_unused(const Shape& position) const {
  const std::uint64_t sequence = position[0] / layout.heads * layout.strides[0];
  const std::uint64_t row =
      dot(position, layout.strides) - position[0] * layout.strides[0] + sequence;
  return (*unused)[row] || (has_keys && (*unused)[sequence + position.back()]);
}

std::uint64_t Reading::count_unused(const Shape& shape) const {
  const std::uint64_t values_in_a_row = element_count(shape) / unused->size();
  if (!has_keys) return values_in_a_row * std::ranges::count(*unused, true);
  const auto tokens = static_cast<std::ptrdiff_t>(shape.back());
  std::uint64_t used = 0;
  for (auto sequence = unused->begin(); sequence != unused->end(); sequence += tokens) {
    const auto real = static_cast<std::uint64_t>(std::count(sequence, sequence + tokens, false));
    used += real * real * (values_in_a_row / shape.back());
  }
  return element_count(shape) - used;
}

bool could_be_unused(const Tensor& tensor, const Doubted& doubted) {
  if (doubted.readings.empty() || !tensor.has_values()) return false;
  const Reading& reading = doubted.readings.front();
  const Statistics statistics = *tensor.statistics;
  return std::ranges::any_of(kNonFinite, [&](Flaw flaw) {
    return statistics.first[flaw] != kNowhere &&
           reading.is_unused(unravel(statistics.first[flaw], tensor.shape)) &&
           statistics.at_least(flaw) <=
               reading.count_unused(tensor.shape) * components_in(*tensor.dtype);
  });
}

std::vector<FlawSet> find_unused_flaws(const Run& run, std::span<const Doubted> doubted,
                                       const Compute& compute) {
  std::vector<FlawSet> unused(doubted.size());
  if (doubted.empty()) return unused;
  const std::vector<UsedFlaws> results = search(run, doubted, compute);
  for (std::size_t i = 0; i < doubted.size(); ++i) {
    const std::vector<FirstUsed>& firsts = results[i].by_reading;
    if (firsts.empty()) continue;
    const Reading& likeliest = doubted[i].readings.front();
    const bool is_exact = fills_exactly(run.tensors[doubted[i].tensor], likeliest, firsts[0].at);
    for (const Flaw flaw : kNonFinite) {
      const auto is_spared = [&](const FirstUsed& first) { return first.at[flaw] == kNowhere; };
      if (is_exact || (!likeliest.is_doubtful && std::ranges::all_of(firsts, is_spared)))
        unused[i].add(flaw);
    }
  }
  return unused;
}

std::optional<FirstPositions> find_first_used(const Run& run, std::size_t tensor,
                                              const Reading& reading, const Compute& compute) {
  const std::array doubted = {Doubted{.tensor = tensor, .readings = {reading}}};
  const std::vector<FirstUsed> firsts = search(run, doubted, compute).front().by_reading;
  return firsts.empty() ? std::nullopt : std::optional(firsts.front().at);
}

}  // namespace numcheck
