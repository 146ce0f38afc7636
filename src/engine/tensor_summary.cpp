#include "numcheck/tensor_summary.hpp"

#include <algorithm>

#include <fmt/format.h>

#include "numcheck/run.hpp"
#include "src/base/parallel.hpp"
#include "src/engine/pair_reader.hpp"
#include "src/engine/summary_builder.hpp"

namespace numcheck {

std::vector<std::int64_t> TensorSummary::Axis::bad_indices() const {
  std::vector<std::int64_t> indices;
  for (std::size_t i = 0; i < is_bad.size(); ++i) {
    if (is_bad[i]) indices.push_back(static_cast<std::int64_t>(i));
  }
  return indices;
}

std::string TensorSummary::locate_bad_values() const {
  constexpr int kMostListed = 5;
  std::string text;
  for (std::size_t axis = 0; axis < axes.size() && bad > 0; ++axis) {
    const std::vector<std::int64_t> indices = axes[axis].bad_indices();
    if (indices.empty() || shape[axis] == 1) continue;
    text += fmt::format("{}along axis {} ", text.empty() ? "" : "; ", axis);
    const std::string listed = as_ranges(indices);
    if (indices.size() == shape[axis]) {
      text += "everywhere";
    } else if (std::ranges::count(listed, ',') < kMostListed) {
      text += fmt::format("only at {} of {}", listed, shape[axis]);
    } else {
      text += fmt::format("at {} of its {} indices", indices.size(), shape[axis]);
    }
  }
  return text;
}

TensorSummary summarize(const Tensor& tensor, MapSize most, int threads) {
  const DType type = *tensor.dtype;
  const std::shared_ptr<const Source> source = tensor.source();
  const ReadPlan cuts = plan_reading(tensor.shape, source->storage(), size_of(type));
  SummaryBuilder builder(tensor.shape, components_in(type), most);
  parallel_for(cuts.pieces(), threads, [&](std::size_t piece) {
    const std::unique_ptr<Reader> reader = source->open();
    for (std::uint64_t i = cuts.begin_of(piece); i < cuts.begin_of(piece + 1); ++i) {
      const Box box = cuts.boxes[i];
      reader->read(box, [&](const std::byte* bytes) {
        builder.add(box, cuts.order, [&](std::uint64_t first, std::size_t count, double* into) {
          widen(Values{component_of(type), bytes}.from(first), count, into);
        });
      });
    }
  });
  return builder.take();
}

TensorSummary summarize_difference(const CompareJob& job, MapSize most) {
  const PairPlan plan = plan_pair(job.ref, job.other);
  const DType ref_type = component_of(job.ref.dtype);
  const DType other_type = component_of(job.other.dtype);
  SummaryBuilder builder(job.ref.shape, components_in(job.ref.dtype), most);
  PairReader reader(job.ref, job.other, plan);
  std::vector<double> ref;
  for (std::uint64_t i = 0; i < plan.cuts.boxes.size(); ++i) {
    const Box box = plan.cuts.boxes[i];
    reader.read(box, [&](const std::byte* a, const std::byte* b) {
      builder.add(box, plan.cuts.order, [&](std::uint64_t first, std::size_t count, double* into) {
        ref.resize(count);
        widen(Values{ref_type, a}.from(first), count, ref.data());
        widen(Values{other_type, b}.from(first), count, into);
        for (std::size_t k = 0; k < count; ++k) {
          const double other = into[k] * job.options.scale;
          const bool agree = other == ref[k] || (std::isnan(other) && std::isnan(ref[k])) ||
                             (job.options.masks_agree && ref[k] < 0 &&
                              masks_agree(ref[k], ref_type, into[k], other_type));
          into[k] = agree ? 0 : other - ref[k];
        }
      });
    });
  }
  return builder.take();
}

std::vector<Number> read_values(const Tensor& tensor, const Box& box) {
  const DType type = *tensor.dtype;
  const std::size_t size = size_of(type);
  const View part = view_of(tensor).sliced(box);
  // In small boxes, since a narrow slice of a stream or of chunks can span all of them.
  const ReadPlan cuts = plan_reading(part.shape, part.source->storage(), size);
  const Shape strides = c_strides(part.shape, size);
  std::vector<std::byte> bytes(element_count(part.shape) * size);
  const std::unique_ptr<Reader> reader = part.source->open();
  for (std::uint64_t i = 0; i < cuts.boxes.size(); ++i) {
    const Box own = cuts.boxes[i];
    reader->read(own, [&](const std::byte* from) {
      copy_strided(from, dense_strides(own.extent, cuts.order, size),
                   bytes.data() + dot(own.offset, strides), strides, own.extent, size);
    });
  }
  std::vector<Number> values(element_count(part.shape) * components_in(type));
  for (std::size_t i = 0; i < values.size(); ++i)
    values[i] = load_value(component_of(type), bytes.data(), i);
  return values;
}

}  // namespace numcheck
