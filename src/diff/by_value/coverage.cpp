#include "src/diff/by_value/coverage.hpp"

#include <algorithm>
#include <span>

#include "src/diff/by_value/checks.hpp"
#include "src/diff/by_value/constants.hpp"
#include "src/diff/by_value/results.hpp"

namespace numcheck {
namespace {

using namespace by_value;

std::string spelled(const Tensor& tensor) {
  return tensor.batch ? fmt::format("{} in batch {}", tensor.name, *tensor.batch)
                      : tensor.name.str();
}

/// A model's result is mostly its last layer's once more, so a twin's partner does as well.
bool is_covered(const Run& run, Side side, std::size_t tensor, const Pairing& pairing,
                int threads) {
  if (!std::ranges::binary_search(side == Side::ref ? pairing.only_in_ref : pairing.only_in_new,
                                  tensor))
    return true;
  std::vector<Couple> twins;
  for (const Match& match :
       std::span(pairing.matches).last(std::min(pairing.matches.size(), kTensorsTried))) {
    if (run.tensors[match.on(side)].pass() == run.tensors[tensor].pass())
      twins.emplace_back(tensor, match.on(side));
  }
  return std::ranges::count(distances(run, run, twins, threads), 0) > 0;
}

/// The first result needs a partner. Another needs one if NEW has an unpaired tensor of its size.
Message lack_of_results(const Run& ref, const Run& other, const Pairing& pairing, int threads) {
  const std::vector<std::size_t> results = results_of(ref).main;
  for (const std::size_t result : results) {
    const auto is_as_large = [&](std::size_t i) {
      return is_activation(other.tensors[i]) &&
             element_count(other.tensors[i].shape) == element_count(ref.tensors[result].shape);
    };
    if ((result == results[0] || std::ranges::any_of(pairing.only_in_new, is_as_large)) &&
        !is_covered(ref, Side::ref, result, pairing, threads)) {
      return {Topic::result_unpaired,
              {spelled(ref.tensors[result]), spelled(ref.tensors[pairing.matches.back().ref])}};
    }
  }
  return {};
}

}  // namespace

Message lack_of_coverage(const Run& ref, const Run& other, const Pairing& pairing, int threads) {
  const std::vector<std::size_t>& unpaired = pairing.only_in_ref;
  if (unpaired.empty() || pairing.matches.empty()) return {};
  if (last_result(ref)) return lack_of_results(ref, other, pairing, threads);
  const auto values_in = [&](std::size_t i) {
    return static_cast<double>(element_count(ref.tensors[i].shape));
  };
  double all = 0, lacking = 0;
  for (std::size_t i = 0; i < ref.tensors.size(); ++i) all += values_in(i);
  for (const std::size_t i : unpaired) lacking += values_in(i);
  if (lacking > (1 - kLeastCovered) * all) {
    return {Topic::mostly_unpaired,
            {fmt::format("{:.0f}%", 100 * lacking / all),
             spelled(ref.tensors[std::ranges::max(unpaired, {}, values_in)])}};
  }
  if (std::ranges::any_of(ref.tensors, [](const Tensor& t) { return t.role == Role::weight; }) &&
      std::ranges::none_of(ref.tensors, [](const Tensor& t) { return t.role == Role::output; }))
    return {};
  // With no order to go by, anything outside the blocks may be the result.
  for (const std::size_t i : unpaired) {
    const Tensor& tensor = ref.tensors[i];
    if (is_activation(tensor) && tensor.role != Role::input && !is_in_block(tensor))
      return {Topic::possible_result_unpaired, {spelled(tensor)}};
  }
  return {};
}

Message result_beyond_reference(const Run& ref, const Run& other, const Pairing& pairing,
                                int threads) {
  const std::optional<std::size_t> wanted = last_result(ref), offered = last_result(other);
  if (!wanted || !offered) return {};
  const auto match = std::ranges::find(pairing.matches, *wanted, &Match::ref);
  if (match == pairing.matches.end() ||
      other.tensors[match->other].shape != other.tensors[*offered].shape ||
      is_covered(other, Side::other, *offered, pairing, threads))
    return {};
  return fmt::format(
      "the last result of REF pairs with {}, but NEW goes on to {}, which has other values and was "
      "not "
      "compared; check that the port is meant to do that",
      other.tensors[match->other].name, other.tensors[*offered].name);
}

}  // namespace numcheck
