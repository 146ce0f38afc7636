#include "numcheck/show.hpp"

#include <algorithm>

#include "numcheck/error.hpp"
#include "src/base/text.hpp"

namespace numcheck {
namespace {

constexpr MapSize kTerminalMap = {16, 64};
constexpr std::uint64_t kLargestSlice = 1 << 20;

std::string some_names(const std::vector<Tensor>& tensors) {
  constexpr std::size_t kNamed = 3;
  std::string text;
  for (std::size_t i = 0; i < std::min(tensors.size(), kNamed); ++i)
    text.append(i > 0 ? ", " : "").append(tensors[i].name);
  return text + (tensors.size() > kNamed ? "..." : "");
}

void keep_named(Run& run, const ShowOptions& options) {
  const std::string names = some_names(run.tensors);
  const bool exact = std::ranges::count(run.tensors, Name(options.name), &Tensor::name) > 0;
  const auto dropped = std::erase_if(run.tensors, [&](const Tensor& tensor) {
    const bool named =
        options.name.empty() || (exact ? tensor.name.view() == options.name
                                       : glob_matches(options.name, tensor.name.view()));
    return !named || (options.call && *options.call != std::int64_t{tensor.call});
  });
  run.filtered = run.filtered || dropped > 0;
  if (dropped == 0 || !run.tensors.empty()) return;
  run.errors.push_back(
      {.reason = {
           Topic::no_tensor_named,
           {fmt::format("'{}'{}", options.name, options.call ? " in that call" : ""), names}}});
}

/// A few rows and columns around `position`.
Box box_around(const Shape& shape, const Shape& position) {
  Box box{position, Shape(shape.size(), 1)};
  std::size_t axis = shape.size();
  for (const std::uint64_t most : {8, 6}) {
    if (axis-- == 0) break;
    box.extent[axis] = std::min(most, shape[axis]);
    box.offset[axis] = std::min(position[axis] - std::min<std::uint64_t>(position[axis], 2),
                                shape[axis] - box.extent[axis]);
  }
  return box;
}

void look_at(ShowReport& report, const ShowOptions& options, const Compute& compute) {
  const Tensor& tensor = report.scan.run.tensors[*report.tensor];
  if (!tensor.has_values() && options.slice)
    throw Error("only its figures were recorded, so it has no slice; dump its values");
  if (!tensor.has_values() || element_count(tensor.shape) == 0) return;
  report.summary = summarize(tensor, kTerminalMap, compute.threads);
  const std::uint64_t centre = report.scan.checked(*report.tensor).first_bad().value_or(0);
  const Box box = options.slice ? options.slice->within(tensor.shape, /*clamps=*/true)
                                : box_around(tensor.shape, unravel(centre, tensor.shape));
  if (element_count(box.extent) > kLargestSlice)
    throw Error("the slice is above the limit of {} values; take a smaller one", kLargestSlice);
  report.values = read_values(tensor, box);
  report.box = box;
}

}  // namespace

ShowReport show(Run run, const ShowOptions& options, const Compute& compute) {
  keep_named(run, options);
  ShowReport report{scan(std::move(run), {}, compute)};
  Run& read = report.scan.run;
  if (read.tensors.empty()) return report;
  report.tensor = report.scan.culprit ? report.scan.culprit->tensor : 0;
  if (read.tensors.size() > 1) {
    read.notes.push_back(
        {Topic::several_named,
         {fmt::format("the first{} of {}", report.scan.culprit ? " abnormal one" : "",
                      counted(read.tensors.size(), "tensor"))}});
  }
  try {
    look_at(report, options, compute);
  } catch (const std::exception&) {
    read.errors.push_back(error_of(read.tensors[*report.tensor], current_failure()));
  }
  return report;
}

}  // namespace numcheck
