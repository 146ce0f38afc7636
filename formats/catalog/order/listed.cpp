// Evidence that the dump's writer recorded: a manifest, positions, or the order in a container.

#include <algorithm>
#include <map>
#include <tuple>
#include <unordered_map>
#include <unordered_set>

#include "formats/catalog/order/evidence.hpp"

namespace numcheck {
namespace {

/// Marks the tensors that lack the evidence, and returns whether any has it.
template <class Test>
bool guess_those_without(const std::vector<Pass>& passes, const Test& has_evidence) {
  if (holds_for_all(passes, [&](const DumpTensor& found) { return !has_evidence(found); }))
    return false;
  for (const Pass& pass : passes) {
    const bool one_layer = is_one_layer(pass);
    for (DumpTensor* found : pass) {
      found->tensor.order_guessed =
          (found->tensor.order_guessed || !has_evidence(*found)) && !one_layer;
    }
  }
  return true;
}

/// Whether the backward pass counts from the start again, or reuses the forward pass's numbers.
bool numbers_gradients_apart(const Pass& pass) {
  std::unordered_set<std::int64_t> forward;
  for (const DumpTensor* found : pass) {
    if (found->index && !is_gradient(found->tensor.role)) forward.insert(*found->index);
  }
  return std::ranges::any_of(pass, [&](const DumpTensor* found) {
    return found->index && is_gradient(found->tensor.role) && forward.contains(*found->index);
  });
}

enum class Phase : std::uint8_t { weights, forward, backward };

/// Files of weights alone come before a pass, and files of gradients alone after it.
std::unordered_map<const DumpFile*, Phase> phases_of_files(const Pass& pass) {
  std::unordered_map<const DumpFile*, Phase> phases;
  for (const DumpTensor* found : pass) {
    const Role role = found->tensor.role;
    Phase phase = is_gradient(role) ? Phase::backward : Phase::forward;
    if (role == Role::weight) phase = Phase::weights;
    Phase& known = phases.try_emplace(found->file, phase).first->second;
    if (known != phase) known = Phase::forward;
  }
  return phases;
}

/// HDF5 tracks the order within each group, but writing may have gone to and fro between groups.
/// Addresses, though they have inversions, show whether it did.
bool groups_were_written_in_turn(const Pass& pass) {
  std::uint64_t highest = 0;
  std::size_t inversions = 0;
  bool several_groups = false;
  for (const DumpTensor* found : pass) {
    if (!found->address) return true;
    several_groups = several_groups || found->group != pass.front()->group;
    inversions += *found->address < highest ? 1 : 0;
    highest = std::max(highest, *found->address);
  }
  return !several_groups || 4 * inversions <= pass.size();
}

}  // namespace

Evidence order_by_manifest(std::vector<Pass>& passes, bool /*forced*/) {
  if (!guess_those_without(passes,
                           [](const DumpTensor& found) { return found.listed_at.has_value(); })) {
    return {};
  }
  sort_each(passes, [](const DumpTensor& found) { return found.listed_at.value_or(kNowhere); });
  const bool one_each = std::ranges::all_of(passes, [](const Pass& pass) {
    return std::ranges::all_of(pass, [&](const DumpTensor* found) {
      return !found->listed_at || found->described_by == pass.front()->described_by;
    });
  });
  return {true, one_each ? "" : "several manifests describe one batch"};
}

Evidence order_by_index(std::vector<Pass>& passes, bool /*forced*/) {
  if (!guess_those_without(passes,
                           [](const DumpTensor& found) { return found.index.has_value(); })) {
    return {};
  }
  const bool apart = std::ranges::any_of(passes, numbers_gradients_apart);
  sort_each(passes, [&](const DumpTensor& found) {
    return std::tuple(!found.index, apart && is_gradient(found.tensor.role), found.index,
                      found.in_written_order ? found.position : 0);
  });
  mark_ties(passes, [](const DumpTensor& found) { return found.index; });
  return {true};
}

Evidence order_by_container(std::vector<Pass>& passes, bool forced) {
  if (!holds_for_all(passes,
                     [](const DumpTensor& f) { return f.in_written_order || f.tensor.error; }) ||
      holds_for_all(passes, [](const DumpTensor& f) { return !f.in_written_order; })) {
    return {};
  }
  for (Pass& pass : passes) {
    const auto phases = phases_of_files(pass);
    std::map<Phase, std::size_t> files;
    // NOLINTNEXTLINE(bugprone-nondeterministic-pointer-iteration-order): it only counts.
    for (const auto& [file, phase] : phases) ++files[phase];
    if (!forced && (files[Phase::forward] > 1 || files[Phase::backward] > 1)) return {};
    std::ranges::stable_sort(pass, {}, [&](const DumpTensor* found) {
      return std::tuple(phases.at(found->file), std::string_view(found->file->path->relative),
                        found->position);
    });
  }
  if (forced) return {true};
  if (!std::ranges::all_of(passes, groups_were_written_in_turn)) {
    return {false, "the HDF5 groups were written to in turns, and track only their own order"};
  }
  const auto key = [](const DumpTensor& found) -> std::string_view { return found.key; };
  const Sorted sorted = sorted_by_text(passes, key);
  if (sorted == Sorted::no) {
    doubt_sorted_passes(passes, key);
    return {true};
  }
  return {sorted == Sorted::naturally, "the container's order is merely that of the names"};
}

Evidence order_by_address(std::vector<Pass>& passes, bool /*forced*/) {
  for (const Pass& pass : passes) {
    const auto first =
        std::ranges::find_if(pass, [](const DumpTensor* f) { return !f->tensor.error; });
    const bool one_file = std::ranges::all_of(pass, [&](const DumpTensor* found) {
      return found->tensor.error || (found->address && found->file == (*first)->file);
    });
    if (!one_file) return {};
  }
  if (holds_for_all(passes, [](const DumpTensor& found) { return !found.address; })) return {};
  sort_each(passes, [](const DumpTensor& found) { return found.address.value_or(kNowhere); });
  return {true, "positions in an HDF5 file only roughly follow the order of writing"};
}

Evidence order_by_name(std::vector<Pass>& /*passes*/, bool /*forced*/) {
  return {true, "the dump does not record the order of execution"};
}

}  // namespace numcheck
