#include "src/engine/measure.hpp"

#include <utility>
#include <variant>

#include "numcheck/error.hpp"
#include "src/engine/box_scan.hpp"
#include "src/engine/scanned_source.hpp"
#include "src/engine/schedule.hpp"
#include "src/engine/tiling.hpp"

namespace numcheck {
namespace {

ReadPlan cut(const Tensor& tensor) {
  return plan_reading(tensor.shape, tensor.source->storage(), size_of(*tensor.dtype));
}

void scan_piece(const Tensor& tensor, std::uint64_t piece, const MeasureOptions& options,
                gpu::Batcher* batcher, ScanPartial& into) {
  if (const PartialStatistics* stats = ScannedSource::stats_of(tensor, options.fits);
      stats != nullptr && !options.batch_axis) {
    into.stats = *stats;
    return;
  }
  const ReadPlan plan = cut(tensor);
  std::optional<std::size_t> axis = sample_axis(tensor, options.batch_axis);
  if (axis && tensor.shape[*axis] > kMaxSamples) axis.reset();
  const BoxScan scan(tensor, plan.order, options.fits, axis);
  const std::unique_ptr<Reader> reader = tensor.source->open();
  for (std::uint64_t i = plan.begin_of(piece); i < plan.begin_of(piece + 1); ++i) {
    const Box box = plan.boxes[i];
    reader->read(box, [&](const std::byte* values) { scan.add(box, values, batcher, into); });
  }
  reader->finish();
}

}  // namespace

std::optional<std::size_t> sample_axis(const Tensor& tensor, std::optional<int> batch_axis) {
  if (!batch_axis || !tensor.shape_known || tensor.role == Role::weight ||
      tensor.role == Role::grad) {
    return std::nullopt;
  }
  const auto rank = static_cast<int>(tensor.shape.size());
  const int axis = *batch_axis < 0 ? *batch_axis + rank : *batch_axis;
  if (axis < 0 || axis >= rank) return std::nullopt;
  return static_cast<std::size_t>(axis);
}

void measure_early(DType dtype, const Shape& shape, std::optional<DType> fits,
                   std::shared_ptr<const Source>& source) {
  const Tensor tensor{.dtype = dtype, .shape = shape, .source = source};
  try {
    if (tensor.bytes() > kDecodedBoxBytes || cut(tensor).pieces() > 1) return;
    ScanPartial partial;
    scan_piece(tensor, 0, {fits}, nullptr, partial);
    source = std::make_shared<const ScannedSource>(source, dtype, fits, partial.stats);
  } catch (const Error&) {
    // It will be read again in its turn, when the failure has a name to go with it.
  }
}

std::size_t measure(const std::vector<Tensor>& tensors, const MeasureOptions& options,
                    const Compute& compute, OnMeasured on_measured) {
  const auto size_of_job = [&](std::size_t job) {
    const std::uint64_t bytes = tensors[job].bytes();
    return JobSize{bytes > kDecodedBoxBytes ? cut(tensors[job]).pieces() : 1, bytes};
  };
  return Schedule<ScanPartial>::run(
      tensors.size(), size_of_job, compute,
      [&](std::size_t job, std::uint64_t piece, gpu::Batcher* batcher, ScanPartial& into) {
        const Tensor& tensor = tensors[job];
        if (!tensor.source || MeasuredSource::statistics_of(tensor) != nullptr) return;
        scan_piece(tensor, piece, options, batcher, into);
      },
      [&](std::size_t job, Outcome<ScanPartial>&& outcome) {
        const Tensor& tensor = tensors[job];
        if (tensor.error) return on_measured(job, *tensor.error);
        if (tensor.recorded) return on_measured(job, *tensor.recorded);
        if (const Statistics* statistics = MeasuredSource::statistics_of(tensor))
          return on_measured(job, *statistics);
        if (auto* failure = std::get_if<Message>(&outcome)) {
          return on_measured(job, std::move(*failure));
        }
        return on_measured(job, std::get<ScanPartial>(outcome).to_statistics(
                                    *tensor.dtype, options.fits.has_value()));
      });
}

}  // namespace numcheck
