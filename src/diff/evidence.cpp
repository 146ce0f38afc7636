#include "src/diff/evidence.hpp"

#include <algorithm>
#include <span>
#include <variant>

#include "src/classify/kinds.hpp"
#include "src/diff/by_statistics.hpp"
#include "src/diff/measures.hpp"
#include "src/engine/measure.hpp"

namespace numcheck {
namespace {

void read_differences(const CompareJob& job, const Differences& found, Pair& pair) {
  const Differences sums = without_left_out(found, job);
  take_evidence(sums, pair);
  PairEvidence& evidence = pair.evidence;
  // A weight that was given its scale is still as coarse as it was stored.
  const auto precision = [&](const TensorPrecision& known, const View& view, const UsedBits& own,
                             const UsedBits& facing) {
    TensorPrecision shown = precision_of_values(view.dtype, own, facing, sums.compared);
    shown.stored = std::max(shown.stored, known.stored);
    return shown;
  };
  evidence.ref = precision(evidence.ref, job.ref, sums.ref_bits, sums.other_bits);
  evidence.other = precision(evidence.other, job.other, sums.other_bits, sums.ref_bits);
  evidence.identical = sums.identical();
  if (job.options.tolerance) evidence.within_tolerance = !sums.violates_tolerance;
  pair.error = measures_of(sums);
  pair.max_abs = sums.max_abs;
  pair.cosine = cosine_of(sums);
  const std::uint64_t worst = sums.first_mismatch == kNowhere ? sums.worst : sums.first_mismatch;
  if (worst != kNowhere) pair.worst = worst;
  pair.verdict = sums.identical() ? Verdict::identical : Verdict::close;
  if (sums.mask_mismatches > 0) pair.reason = Reason::mask;
  if (sums.non_finite_mismatches > 0) pair.reason = Reason::non_finite;
}

Precision stored_precision(DType stored, DType compared) {
  return stored == DType::i8 && compared != stored ? Precision::int8 : precision_of(stored);
}

/// Some pairs that are read together.
class Round {
 public:
  Round(const Run& ref, const Run& other, const JobMaker& maker, Comparison& into)
      : ref_(ref), other_(other), maker_(maker), into_(into), first_(into.pairs.size()) {}

  void add(const Match& match) {
    const Tensor& a = ref_.tensors[match.ref];
    const Tensor& b = other_.tensors[match.other];
    const std::size_t place = into_.pairs.size();
    Pair& pair = into_.pairs.emplace_back(Pair{match.ref, match.other});
    pair.evidence.role = a.role == Role::none ? b.role : a.role;
    pair.evidence.holds_floats = holds_floats(a) && holds_floats(b);
    if (a.error) return fail(place, a.error->about(Side::ref));
    if (b.error) return fail(place, b.error->about(Side::other));
    try {
      CompareJob job = maker_.make(a, b, match.rule);
      pair.shape = job.ref.shape;
      if (a.has_values() && b.has_values()) {
        pair.evidence.holds_floats = !is_integral(job.ref.dtype) && !is_integral(job.other.dtype);
        pair.evidence.ref.stored = stored_precision(*a.dtype, job.ref.dtype);
        pair.evidence.other.stored = stored_precision(*b.dtype, job.other.dtype);
      }
      pair.by_statistics = a.recorded || b.recorded;
      const bool shapeless = (a.recorded && !a.shape_known) || (b.recorded && !b.shape_known);
      if (!shapeless && !can_be_compared(job)) {
        pair.reason = Reason::shape;
      } else if (pair.by_statistics) {
        add_side(a, job.ref);
        add_side(b, job.other);
        by_statistics_.emplace_back(place, job.options);
      } else {
        jobs_.push_back(std::move(job));
        by_values_.push_back(place);
      }
    } catch (const Error& failure) {
      fail(place, failure.message().about(Side::other));
    }
  }

  void finish(const Compute& compute) {
    compare_by_values(compute);
    compare_by_statistics(compute);
    for (Pair& pair : std::span(into_.pairs).subspan(first_)) {
      if (pair.reason != Reason::none) pair.verdict = Verdict::diverged;
    }
  }

 private:
  void add_side(const Tensor& tensor, const View& view) {
    Tensor& side = sides_.emplace_back(tensor);
    side.shape = view.shape;
    if (side.has_values()) side.location = location_of(view.source);
  }

  void fail(std::size_t place, const Message& failure) {
    const Pair& pair = into_.pairs[place];
    const Tensor& tensor =
        failure.side == Side::other ? other_.tensors[pair.other] : ref_.tensors[pair.ref];
    into_.errors.emplace(place, error_of(tensor, failure));
  }

  void compare_by_values(const Compute& compute) {
    const std::vector<Outcome<Differences>> results = compare(jobs_, compute);
    for (std::size_t i = 0; i < results.size(); ++i) {
      if (const auto* failure = std::get_if<Message>(&results[i])) {
        fail(by_values_[i], *failure);
      } else {
        read_differences(jobs_[i], std::get<Differences>(results[i]), into_.pairs[by_values_[i]]);
      }
    }
  }

  void compare_by_statistics(const Compute& compute) {
    measure(sides_, {}, compute);
    for (std::size_t i = 0; i < by_statistics_.size(); ++i) {
      const auto& [place, options] = by_statistics_[i];
      const Tensor& a = sides_[2 * i];
      const Tensor& b = sides_[2 * i + 1];
      if (a.error || b.error) {
        fail(place, a.error ? a.error->about(Side::ref) : b.error->about(Side::other));
      } else if (!compare_statistics(a, b, options, into_.pairs[place])) {
        fail(place,
             Message(
                 "the two sides have no figure in common to compare; record min, max, mean and std")
                 .about(Side::other));
      }
    }
  }

  const Run& ref_;
  const Run& other_;
  const JobMaker& maker_;
  Comparison& into_;
  std::size_t first_;
  /// The position of each job's pair.
  std::vector<std::size_t> by_values_;
  std::vector<CompareJob> jobs_;
  /// The other pairs, and their two sides.
  std::vector<std::pair<std::size_t, CompareOptions>> by_statistics_;
  std::vector<Tensor> sides_;
};

}  // namespace

void compare_matches(const Run& ref, const Run& other, std::span<const Match> matches,
                     const JobMaker& jobs, const Compute& compute, Comparison& into) {
  // A pair takes several times as much room while it is being read as afterwards.
  constexpr std::size_t kPairsPerRound = 4096;
  const auto bytes_of = [&](std::span<const Match> some) {
    std::uint64_t bytes = 0;
    for (const Match& match : some)
      bytes += ref.tensors[match.ref].bytes() + other.tensors[match.other].bytes();
    return bytes;
  };
  const std::uint64_t total = bytes_of(matches);
  std::uint64_t done = 0;
  Compute in_rounds = compute;
  if (compute.progress) {
    in_rounds.progress = [&](std::uint64_t bytes, std::uint64_t /*of*/) {
      compute.progress(done + bytes, total);
    };
  }
  while (!matches.empty()) {
    const std::span<const Match> some = matches.first(std::min(kPairsPerRound, matches.size()));
    Round round(ref, other, jobs, into);
    for (const Match& match : some) round.add(match);
    round.finish(in_rounds);
    done += bytes_of(some);
    matches = matches.subspan(some.size());
  }
}

}  // namespace numcheck
