#include <algorithm>

#include "src/diff/shards/gather.hpp"
#include "src/diff/shards/join.hpp"
#include "src/diff/window.hpp"

namespace numcheck {
namespace {

Number relative(const Differences& found) {
  return found.dd == 0 ? 0 : std::sqrt(found.dd / found.aa);
}

/// Those that break a rule that not all break, or else are several times as wrong as the best.
Ranks standing_out(const std::vector<Tensor>& shards, const std::vector<Differences>& results) {
  constexpr Number kTimes = 5;
  Number least = INFINITY, least_peak = INFINITY, most = 0, most_peak = 0;
  for (const Differences& found : results) {
    if (found.count == 0) continue;
    least = std::min(least, relative(found));
    most = std::max(most, relative(found));
    least_peak = std::min(least_peak, found.max_abs);
    most_peak = std::max(most_peak, found.max_abs);
  }
  Ranks broken, worse;
  for (std::size_t i = 0; i < results.size(); ++i) {
    const Differences& found = results[i];
    if (!shards[i].rank) continue;
    if (found.non_finite_mismatches + found.mask_mismatches > 0 || found.violates_tolerance)
      broken.push_back(*shards[i].rank);
    // An exact shard must not make the others' rounding stand out.
    if (relative(found) > std::max(kTimes * least, most / kTimes) ||
        found.max_abs > std::max(2 * kTimes * least_peak, most_peak / 2)) {
      worse.push_back(*shards[i].rank);
    }
  }
  return broken.empty() || broken.size() == shards.size() ? worse : broken;
}

}  // namespace

std::vector<Differences> Shards::compare_by_shard(const Match& match, const Set& set) const {
  const Tensor& whole = many_->tensors[match.on(side_)];
  const std::size_t own_axis = *concat_axis(set.shards, set.assembled->sharding);
  // The axis and the place of what the rule leaves of the whole.
  std::size_t axis = own_axis;
  View turned = view_of(whole);
  Slice slice;
  if (const MapRule* rule = match.rule) {
    const Rearrangement& form = rule->form;
    // These scatter a shard's values over the whole.
    if (!form.reshape.empty() || form.interleave != 0 || form.ref_interleave != 0) return {};
    slice = side_ == Side::other ? form.slice : form.ref_slice;
    if (side_ == Side::other && !form.permute.empty()) {
      axis = std::ranges::find(form.permute, axis) - form.permute.begin();
      turned = turned.permuted(form.permute);
    }
  }
  const Box kept = slice.within(turned.shape);
  CompareJob job = job_with(match, whole);
  if (without_unit_axes(job.ref.shape) != without_unit_axes(kept.extent)) return {};
  job.ref = job.ref.reshaped(kept.extent);
  job.other = job.other.reshaped(kept.extent);
  std::vector<Differences> results(set.shards.size());
  for (const ShardPiece& piece : pieces_of(set.shards, set.assembled->sharding, own_axis)) {
    const std::uint64_t begin = std::max(piece.to, kept.offset[axis]);
    const std::uint64_t end =
        std::min(piece.to + piece.length, kept.offset[axis] + kept.extent[axis]);
    if (begin >= end) continue;
    Box box{Shape(kept.extent.size()), kept.extent};
    box.offset[axis] = begin - kept.offset[axis];
    box.extent[axis] = end - begin;
    const CompareJob part{job.ref.sliced(box), job.other.sliced(box), job.options};
    results[piece.shard].merge(compare_or_throw(part, {}));
  }
  return results;
}

/// A term is to blame if it alone is not finite or is empty, or if the error runs along it.
Ranks Shards::blame_terms(const Match& match, const Set& set, const Pair& pair) const {
  const CompareJob job = job_with(match, many_->tensors[match.on(side_)]);
  if (!pair.worst || is_complex(job.ref.dtype)) return {};
  const Box box = window_around(pair.shape, unravel(*pair.worst, pair.shape));
  const Array error = load(job.other, box) * job.options.scale - load(job.ref, box);
  Ranks spoiled, empty, along;
  for (const Tensor& shard : set.shards) {
    if (!shard.rank) continue;
    const CompareJob own = job_with(match, shard);
    const Array term = load(side_ == Side::other ? own.other : own.ref, box);
    const double size = term.matrix().norm();
    if (!term.allFinite()) spoiled.push_back(*shard.rank);
    if (size == 0) empty.push_back(*shard.rank);
    if (std::abs((error * term).sum()) > 0.9 * size * error.matrix().norm())
      along.push_back(*shard.rank);
  }
  for (const Ranks* ranks : {&spoiled, &along, &empty}) {
    if (!ranks->empty() && 2 * ranks->size() <= set.shards.size()) return *ranks;
  }
  return {};
}

Ranks Shards::blame(const Match& match, const Pair& pair) const {
  if (!assembled(match) || pair.reason == Reason::shape || pair.by_statistics) return {};
  const Set& set = sets_[match.on(side_)];
  switch (set.assembled->sharding.kind) {
    case Sharding::Kind::sum: return blame_terms(match, set, pair);
    case Sharding::Kind::replica: return standing_out(set.shards, set.differences);
    default: return standing_out(set.shards, compare_by_shard(match, set));
  }
}

}  // namespace numcheck
