#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "numcheck/compute.hpp"
#include "numcheck/mapping.hpp"
#include "numcheck/precision.hpp"
#include "numcheck/run.hpp"
#include "numcheck/tensor_summary.hpp"

namespace numcheck {

/// `measured` takes the place of `automatic` where REF carries its noise.
enum class Rule : std::uint8_t { automatic, noise, tolerance, exact, measured };
std::string_view name_of(Rule rule);

struct DiffOptions {
  Rule rule = Rule::automatic;
  Tolerance tolerance;
  std::optional<Precision> precision;
  Mapping mapping;
  bool pair_by_order = false;
  /// Pair by value what the names leave over. It is implied if no name pairs or the engines differ.
  bool align = false;
  double loss_scale = 1;
  bool ignore_missing = false;
  bool fail_fast = false;
  /// The tensor that marks padding. Empty for attention_mask if there is one, and absent for none.
  std::optional<std::string> mask = "";
  /// These choose the pairs to report, by the name on either side. They change no verdict.
  std::vector<std::string> include, exclude;
  /// A tolerance for the pairs whose name on either side matches each glob. The last match holds.
  std::vector<std::string> tolerance_globs;
  std::vector<Tolerance> tolerances;
  /// Whether, and how finely, to map the first divergence.
  std::optional<MapSize> map_size;
};

enum class Verdict : std::uint8_t { identical, close, diverged };
std::string_view name_of(Verdict verdict);

/// Why a pair diverged. `amplified` and `near_zero` are why one did not.
enum class Reason : std::uint8_t {
  none,
  amplified,
  near_zero,
  shape,
  non_finite,
  mask,
  integer,
  exact,
  tolerance,
  zeros,
  unwritten,
  l2,
  l1,
  bias,
  peak,
};
std::string_view name_of(Reason reason);

/// How a tensor was put together from its ranks.
struct Assembled {
  enum class Basis : std::uint8_t { map, metadata, inferred };
  Sharding sharding;
  Basis basis = Basis::inferred;
  std::uint32_t shards = 0;
};
std::string_view name_of(Assembled::Basis basis);

/// What the rule and the diagnosis need to know of a pair's values, besides its error. Only the
/// `compared` values count: those that are finite and not masked on both sides.
struct PairEvidence {
  std::uint64_t count = 0, compared = 0;
  /// How many values disagree about NaN and Inf, or else about a mask.
  std::uint64_t mismatches = 0;
  /// The root mean squares of REF and of the difference.
  double rms = 0, rms_error = 0;
  /// The factor that best turns REF into NEW, less 1.
  double gain = 0;
  /// REF's root mean square over its mean magnitude: 1.25 for normal values, more with outliers.
  double spikiness = 1;
  TensorPrecision ref, other;
  Role role = Role::none;
  /// Set if the pair has its own tolerance or the rule has one.
  std::optional<bool> within_tolerance;
  bool holds_floats : 1 = false;
  bool identical : 1 = false;
  /// Some of the compared values differ.
  bool differs : 1 = false;
  bool ref_is_zero : 1 = false, other_is_zero : 1 = false;
  bool has_many_zeros : 1 = false;
  bool is_distribution : 1 = false;
  /// A few values hold most of the difference.
  bool is_concentrated : 1 = false;
  bool shares_nans : 1 = false;
};

struct Pair {
  std::uint32_t ref = 0;    ///< A position in the REF run's tensors.
  std::uint32_t other = 0;  ///< The same in NEW's.
  SharedShape shape;        ///< Of what was compared, in REF's axes.
  Number max_abs = kUnknown;
  double cosine = NAN;
  std::optional<Measures> error;
  std::optional<Measures> allowed;  ///< Unless a tolerance or equality is demanded.
  /// The first disagreement about NaN or Inf, or else the largest difference, in C order.
  std::optional<std::uint64_t> worst;
  PairEvidence evidence;
  std::optional<Assembled> assembled;
  /// How a side was rearranged, in the words of a map file. Empty if neither was.
  Name transform;
  PairedBy paired_by = PairedBy::name;
  Verdict verdict = Verdict::identical;
  Reason reason = Reason::none;
  /// One side has no values, so `error` and `max_abs` are only lower bounds.
  bool by_statistics = false;
};

struct Diagnosis {
  enum class Kind : std::uint8_t {
    scale,
    offset,
    transposed,
    shifted,
    localized,
    zeros,
    non_finite,
    shape,
    precision,
    unrelated,
    permuted,
    clipped,
  };
  Kind kind;
  std::string message;
  /// False if amplified rounding can look the same.
  bool rules_out_rounding = true;
};
std::string_view name_of(Diagnosis::Kind kind);

enum class Confidence : std::uint8_t { certain, possible };
std::string_view name_of(Confidence confidence);

/// A place where a new error enters.
struct Divergence {
  std::size_t pair = 0;
  Confidence confidence = Confidence::possible;
  std::vector<Diagnosis> diagnosis;
  /// The values at the pair's worst element, NEW's after any scaling.
  struct Values {
    Number ref, other;
  };
  std::optional<Values> worst_values;
  /// Whether its layer's other tensors still agree. Absent unless all of them were compared.
  std::optional<bool> inputs_agree, weights_agree;
  /// Of an assembled tensor. Empty if none stands out.
  Ranks wrong_ranks;
};

/// A pair that passes only because the model is known to amplify rounding there.
struct Sensitivity {
  std::size_t pair = 0;
  std::string message;
};

/// What the values show of how a run computed.
struct SidePrecision {
  Precision compute = Precision::f64;
  Precision weights = Precision::f64;
  /// Many of its tensors are finer than `compute`, as under autocast.
  bool mixed = false;
};

/// What would pair more of the unpaired tensors.
struct PairingHint {
  std::vector<Rename> renames;
  bool by_order = false;
  /// How many more tensors would pair, or fit their partner's shape, with DiffOptions::align.
  std::size_t more_by_value = 0;
};

/// Some pairs that the values showed, with {n} for the numbers in which their names differ.
struct NameTemplate {
  std::string ref, other;
  std::string transform;
  std::size_t pairs = 0;
  PairedBy basis = PairedBy::value;
  Role role = Role::none;
};

struct DiffReport {
  /// Against a run of one rank, a run of many is here as the whole that its ranks make.
  Run ref, other;
  Rule rule = Rule::automatic;
  Tolerance tolerance;
  /// By the options, and by the dumps themselves.
  std::optional<Precision> given_precision, stated_precision;
  SidePrecision ref_precision, other_precision;
  /// A precision that every block uses for some of its tensors, and that is coarser than the rest.
  std::optional<Precision> quantized;
  Order order = Order::name;
  bool order_certain = false;
  Message order_doubt;
  std::vector<Pair> pairs;
  std::vector<Divergence> divergences;
  std::vector<Sensitivity> sensitive;
  /// Of NEW less REF at the first divergence, if it was asked for.
  std::optional<TensorSummary> difference;
  std::optional<std::size_t> first_different;
  std::vector<std::size_t> only_in_ref, only_in_new;
  /// Whether those are no failure: by the option, or because their dumps say so.
  bool ignore_missing = false;
  PairingHint hint;
  /// That of the options, and the rules that the values showed. It makes the same pairs again.
  Mapping mapping;
  std::vector<NameTemplate> templates;
  bool stopped_early = false;
  bool filtered = false;
  /// The job that recorded one of the runs was killed or is still running.
  bool ended_early = false;
  /// Those of both runs, and of the comparison.
  std::vector<Diagnostic> errors, skipped;
  std::vector<Message> notes;

  [[nodiscard]] bool complete() const {
    return !stopped_early && !filtered && !ended_early && errors.empty();
  }
  [[nodiscard]] bool has_unpaired() const { return !only_in_ref.empty() || !only_in_new.empty(); }
  [[nodiscard]] bool has_findings() const {
    return !divergences.empty() || (has_unpaired() && !ignore_missing);
  }
  /// The first that is certain, or else the first. Null if there is none.
  [[nodiscard]] const Divergence* first_divergent() const {
    const auto certain =
        std::ranges::find(divergences, Confidence::certain, &Divergence::confidence);
    if (certain != divergences.end()) return &*certain;
    return divergences.empty() ? nullptr : divergences.data();
  }
};

/// `noise` is a second healthy run, for Rule::noise.
DiffReport diff(Run ref, Run other, std::optional<Run> noise, const DiffOptions& options,
                const Compute& compute);

}  // namespace numcheck
