#include "src/diff/pair_up.hpp"

#include <algorithm>
#include <set>

#include "src/base/text.hpp"
#include "src/diff/align/name_map.hpp"
#include "src/diff/align/suggest.hpp"
#include "src/diff/by_value/align.hpp"
#include "src/diff/by_value/checks.hpp"
#include "src/engine/views.hpp"

namespace numcheck {
namespace {

bool has_values(const Run& run) { return std::ranges::any_of(run.tensors, &Tensor::has_values); }

std::size_t count_misshapen(const Run& ref, const Run& other, const Pairing& pairing) {
  return std::ranges::count_if(pairing.matches, [&](const Match& match) {
    const Tensor &a = ref.tensors[match.ref], &b = other.tensors[match.other];
    return match.rule == nullptr && a.shape != b.shape && a.shape_known && b.shape_known &&
           without_unit_axes(a.shape) != without_unit_axes(b.shape);
  });
}

bool is_worth_a_search(const Run& ref, const Run& other, const Pairing& pairing) {
  return (!pairing.only_in_ref.empty() && !pairing.only_in_new.empty()) ||
         count_misshapen(ref, other, pairing) > 0;
}

}  // namespace

Pairing PairFinder::pair_by(const Mapping& mapping) const {
  return pair_runs(report_.ref, report_.other, options_, mapping);
}

PairingHint PairFinder::checked_hint(const Pairing& by_name, const Pairing& known) const {
  PairingHint hint = suggest_pairing(report_.ref, report_.other, by_name, options_);
  if (!hint.by_order && hint.renames.empty()) return hint;
  DiffOptions hinted = options_;
  hinted.pair_by_order = hint.by_order;
  std::ranges::copy(hint.renames, std::back_inserter(hinted.mapping.renames));
  std::vector<Match> tried = pair_runs(report_.ref, report_.other, hinted, hinted.mapping).matches;
  std::set<std::pair<std::uint32_t, std::uint32_t>> settled;
  for (const Match& match : known.matches) settled.emplace(match.ref, match.other);
  std::erase_if(tried, [&](const Match& match) {
    return settled.contains({match.ref, match.other});
  });
  if (!tried.empty() &&
      !values_bear_out(report_.ref, report_.other, tried, by_name, options_.mapping, threads_))
    return {};
  return hint;
}

std::size_t PairFinder::more_by_value(const Pairing& by_name) const {
  const auto related = [&](const Run& ref, const Run& other, const Pairing& pairing) {
    return is_worth_a_search(ref, other, pairing)
               ? align_by_value(ref, other, pairing, options_, threads_).related
               : 0;
  };
  const std::size_t misshapen = count_misshapen(report_.ref, report_.other, by_name);
  if (misshapen == 0 || !could_be_steps(report_.ref, report_.other))
    return related(report_.ref, report_.other, by_name);
  Run ref = report_.ref, other = report_.other;
  join_steps(ref, other, options_.mapping);
  const Pairing joined = pair_runs(ref, other, options_, options_.mapping);
  if (!values_bear_out(ref, other, joined.matches, joined, options_.mapping, threads_)) return 0;
  return misshapen - std::min(misshapen, count_misshapen(ref, other, joined)) +
         related(ref, other, joined);
}

bool PairFinder::join_batches() {
  if (steps_.side != Side::none) return false;
  steps_ = join_steps(report_.ref, report_.other, report_.mapping);
  if (steps_.side == Side::none) return false;
  report_.mapping.joins_steps = true;
  report_.notes.emplace_back(
      fmt::format("the {} batches of {} were joined, as the decoding steps of one sequence",
                  steps_.count, steps_.side == Side::ref ? "REF" : "NEW"));
  return true;
}

Pairing PairFinder::align(Pairing by_name) {
  Mapping& mapping = report_.mapping;
  mapping.partial = true;
  if (!can_search_) {
    report_.notes.emplace_back(
        "no values were searched for pairs, since a run holds only statistics or shards");
    return pair_by(mapping);
  }
  if (join_batches()) by_name = pair_by(mapping);
  if (!is_worth_a_search(report_.ref, report_.other, by_name)) return pair_by(mapping);
  Alignment found = align_by_value(report_.ref, report_.other, by_name, options_, threads_);
  std::ranges::move(found.rules, std::back_inserter(mapping.rules));
  std::ranges::move(found.notes, std::back_inserter(report_.notes));
  report_.templates = std::move(found.templates);
  Pairing aligned = pair_by(mapping);
  if (!options_.align) report_.hint = checked_hint(by_name, aligned);
  return aligned;
}

Pairing PairFinder::run(bool is_whole) {
  const Mapping& mapping = report_.mapping = options_.mapping;
  const auto joins = [](const MapRule& rule) { return rule.join.has_value(); };
  can_search_ = is_whole && has_values(report_.ref) && has_values(report_.other);
  if (is_whole && (mapping.joins_steps || std::ranges::any_of(mapping.rules, joins)))
    join_batches();
  Pairing by_name = pair_by(mapping);
  if (options_.pair_by_order) {
    if (can_search_) stop_at_slip(report_.ref, report_.other, by_name, threads_);
    return by_name;
  }
  if (options_.align) return align(std::move(by_name));
  if (mapping.partial) return by_name;
  // Two engines share a name such as "output" by chance.
  const bool is_port = by_name.matches.empty() || report_.ref.engine != report_.other.engine;
  if (is_port && can_search_) return align(std::move(by_name));
  report_.hint = checked_hint(by_name, by_name);
  if (can_search_) report_.hint.more_by_value = more_by_value(by_name);
  return by_name;
}

void PairFinder::describe(const Match& match, Pair& pair) const {
  const Tensor &ref = report_.ref.tensors[match.ref], &other = report_.other.tensors[match.other];
  const bool is_renamed = !options_.mapping.renames.empty() && ref.name != other.name &&
                          canonical(ref.name.str()) != canonical(other.name.str());
  pair.paired_by = match.rule != nullptr ? match.rule->basis : PairedBy::name;
  if (pair.paired_by == PairedBy::name && is_renamed) pair.paired_by = PairedBy::map;
  if (options_.pair_by_order) pair.paired_by = PairedBy::order;
  std::string transform = match.rule != nullptr ? to_string(match.rule->form) : "";
  if (const auto axis =
          steps_.side == Side::none ? std::nullopt : steps_.axes[match.on(steps_.side)])
    transform = fmt::format("join = {}{}{}", *axis, transform.empty() ? "" : ", ", transform);
  if (!transform.empty()) pair.transform = transform;
}

}  // namespace numcheck
