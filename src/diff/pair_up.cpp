#include "src/diff/pair_up.hpp"

#include <algorithm>

#include "src/base/text.hpp"
#include "src/diff/align/name_map.hpp"
#include "src/diff/align/suggest.hpp"
#include "src/diff/by_value/align.hpp"
#include "src/diff/by_value/checks.hpp"
#include "src/engine/views.hpp"

namespace numcheck {
namespace {

bool has_values(const Run& run) { return std::ranges::any_of(run.tensors, &Tensor::has_values); }

}  // namespace

Pairing PairFinder::pair_by(const Mapping& mapping) const {
  return pair_runs(report_.ref, report_.other, options_, mapping);
}

PairingHint PairFinder::checked_hint(const Pairing& by_name) const {
  const PairingHint hint = suggest_pairing(report_.ref, report_.other, by_name, options_);
  if (!hint.by_order && hint.renames.empty()) return {};
  DiffOptions hinted = options_;
  hinted.pair_by_order = hint.by_order;
  std::ranges::copy(hint.renames, std::back_inserter(hinted.mapping.renames));
  Pairing tried = pair_runs(report_.ref, report_.other, hinted, hinted.mapping);
  std::erase_if(tried.matches, [&](const Match& match) {
    return !std::ranges::binary_search(by_name.only_in_ref, match.ref);
  });
  return values_bear_out(report_.ref, report_.other, tried.matches, by_name, options_.mapping,
                         threads_)
             ? hint
             : PairingHint{};
}

bool PairFinder::is_worth_a_search(const Pairing& by_name) const {
  const auto shapes_differ = [&](const Match& match) {
    const Tensor &a = report_.ref.tensors[match.ref], &b = report_.other.tensors[match.other];
    return match.rule == nullptr && a.shape != b.shape && a.shape_known && b.shape_known &&
           without_unit_axes(a.shape) != without_unit_axes(b.shape);
  };
  return (!by_name.only_in_ref.empty() && !by_name.only_in_new.empty()) ||
         std::ranges::any_of(by_name.matches, shapes_differ);
}

std::size_t PairFinder::more_by_value(const Pairing& by_name) const {
  const auto count = [&](const Run& ref, const Run& other, const Pairing& pairing) {
    std::size_t pairs = 0;
    for (const NameTemplate& each :
         align_by_value(ref, other, pairing, options_, threads_).templates)
      pairs += each.basis == PairedBy::order ? 0 : each.pairs;
    return pairs;
  };
  return is_worth_a_search(by_name) ? count(report_.ref, report_.other, by_name) : 0;
}

void PairFinder::join_batches() {
  if (steps_.side != Side::none) return;
  steps_ = join_steps(report_.ref, report_.other, report_.mapping);
  if (steps_.side == Side::none) return;
  report_.mapping.joins_steps = true;
  report_.notes.emplace_back(
      fmt::format("the {} batches of {} were joined, as the decoding steps of one sequence",
                  steps_.count, steps_.side == Side::ref ? "REF" : "NEW"));
}

Pairing PairFinder::run(bool is_whole) {
  Mapping& mapping = report_.mapping = options_.mapping;
  const auto joins = [](const MapRule& rule) { return rule.join.has_value(); };
  const bool can_search = is_whole && has_values(report_.ref) && has_values(report_.other);
  if (is_whole && (mapping.joins_steps || std::ranges::any_of(mapping.rules, joins)))
    join_batches();
  Pairing by_name = pair_by(mapping);
  if (options_.pair_by_order) {
    if (can_search) stop_at_slip(report_.ref, report_.other, by_name, threads_);
    return by_name;
  }
  const bool aligns = options_.align || (by_name.matches.empty() && !mapping.partial);
  if (!options_.align && !mapping.partial) report_.hint = checked_hint(by_name);
  if (!can_search) {
    if (!options_.align) return by_name;
    mapping.partial = true;
    report_.notes.emplace_back(
        "no values were searched for pairs, since a run holds only statistics or shards");
    return by_name;
  }
  if (!aligns) {
    if (!mapping.partial) report_.hint.more_by_value = more_by_value(by_name);
    return by_name;
  }
  join_batches();
  if (steps_.side != Side::none) by_name = pair_by(mapping);
  mapping.partial = true;
  if (!is_worth_a_search(by_name)) return pair_by(mapping);
  Alignment found = align_by_value(report_.ref, report_.other, by_name, options_, threads_);
  std::ranges::move(found.rules, std::back_inserter(mapping.rules));
  report_.templates = std::move(found.templates);
  std::ranges::move(found.notes, std::back_inserter(report_.notes));
  return pair_by(mapping);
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
