#include "src/diff/by_value/results.hpp"

#include <algorithm>
#include <set>

#include "src/base/text.hpp"
#include "src/classify/kinds.hpp"
#include "src/diff/align/name_parts.hpp"

namespace numcheck::by_value {
namespace {

constexpr std::size_t kMostResults = 4;

bool is_computed(const Tensor& tensor) {
  return tensor.role == Role::output || tensor.role == Role::none;
}

bool could_be_main(const Tensor& tensor) {
  return is_computed(tensor) && holds_floats(tensor) &&
         (element_count(tensor.shape) > 1 || tensor.shape.size() > 1);
}

Results of_last_layer(const Run& run) {
  Results results;
  for (std::size_t i = run.tensors.size(); i-- > 0;) {
    const Tensor& tensor = run.tensors[i];
    if (!results.main.empty()) {
      const Tensor& last = run.tensors[results.main[0]];
      if (tensor.frame() != last.frame() || (tensor.layer.empty() && tensor.role == Role::none))
        break;
    }
    if (could_be_main(tensor)) {
      results.main.push_back(i);
    } else if (is_computed(tensor) && results.minor.size() < kMostResults) {
      results.minor.push_back(i);
    }
  }
  std::ranges::reverse(results.main);
  if (results.main.size() > kMostResults) results.main.resize(1);
  return results;
}

/// The last few tensors outside the blocks that share a width which none in them has, and none in
/// the first half.
std::vector<std::size_t> last_of_new_width(const Run& run, PassId pass) {
  std::vector<std::size_t> places;
  for (std::size_t i = 0; i < run.tensors.size(); ++i) {
    if (run.tensors[i].pass() == pass && could_be_main(run.tensors[i])) places.push_back(i);
  }
  std::set<std::uint64_t> widths;
  for (std::size_t k = 0; k < places.size(); ++k) {
    const Tensor& tensor = run.tensors[places[k]];
    if (2 * k < places.size() || is_in_block(tensor)) widths.insert(tensor.shape.get().back());
  }
  const auto width_of = [&](std::size_t i) { return run.tensors[i].shape.get().back(); };
  std::vector<std::size_t> found;
  for (auto i = places.rbegin(); i != places.rend() && found.size() < kMostResults; ++i) {
    if (found.empty() ? !widths.contains(width_of(*i)) : width_of(*i) == width_of(found[0]))
      found.push_back(*i);
  }
  return found;
}

}  // namespace

bool is_activation(const Tensor& tensor) {
  return holds_floats(tensor) && tensor.role != Role::weight && !is_gradient(tensor.role);
}

bool is_in_block(const Tensor& tensor) {
  const SplitName parts = split_at_numbers(tensor.role == Role::none ? tensor.name : tensor.layer);
  return std::any_of(
      parts.stretches.begin(), parts.stretches.end() - 1,
      [](std::string_view before) { return before.empty() || !is_letter(before.back()); });
}

Results results_of(const Run& run) {
  Results results = of_last_layer(run);
  if (results.main.empty()) return results;
  for (const std::size_t wide : last_of_new_width(run, run.tensors[results.main[0]].pass())) {
    if (std::ranges::count(results.main, wide) == 0) results.main.push_back(wide);
  }
  return results;
}

std::optional<std::size_t> last_result(const Run& run) {
  const Results results = of_last_layer(run);
  return run.order_trusted && !results.main.empty() ? std::optional(results.main[0]) : std::nullopt;
}

}  // namespace numcheck::by_value
