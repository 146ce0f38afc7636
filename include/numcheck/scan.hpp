#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "numcheck/cause.hpp"
#include "numcheck/compute.hpp"
#include "numcheck/frames.hpp"
#include "numcheck/open_run.hpp"
#include "numcheck/run.hpp"
#include "numcheck/selection.hpp"

namespace numcheck {

std::string_view name_of(Flaw flaw);

/// A tensor that is finite, but very probably broken. It is a finding only under `strict`.
struct Suspect {
  enum class Kind : std::uint8_t {
    zeros,
    empty,
    junk,
    clamped,
    collapsed,
    impossible,
    spike,
    growth
  };
  std::size_t tensor = 0;  ///< A position in Run::tensors.
  Kind kind = Kind::zeros;
  std::string evidence;
  /// For a spike or growth: the same tensor in each batch that has it.
  std::vector<std::size_t> series;
  /// For a spike that passed: the batch in which it was over.
  Label over;
};

std::string_view name_of(Suspect::Kind kind);

/// Flaws that are expected in the tensors whose name or file matches.
struct Allowance {
  std::string glob;
  FlawSet flaws;
  std::set<Suspect::Kind> suspects;
};

/// Reads "GLOB" or "GLOB:nan,-inf". Throws Error on a kind that it does not know.
Allowance parse_allowance(std::string_view text);

struct ScanOptions {
  std::size_t max_frames = 21;
  NumberSet trace_batches;
  Label abort_after_batch;
  bool fail_fast = false;
  /// Whether suspects are findings.
  bool strict = false;
  std::optional<DType> fits;
  double max_underflow = 0.5;
  std::vector<Allowance> allowances;
  /// Negative counts from the last axis.
  std::optional<int> batch_axis;
  /// Globs for the tensors that must be the same on every rank.
  std::vector<std::string> replicas;
  /// The tensor that marks padding. Empty for attention_mask if there is one, and absent for none.
  std::optional<std::string> mask = "";
};

/// What the rest of the dump shows of NaN or Inf that does no harm.
enum class Harmless : std::uint8_t { no, padded_rows, unused_slots, skipped_step };
constexpr bool is_unused(Harmless why) {
  return why == Harmless::padded_rows || why == Harmless::unused_slots;
}

/// What one tensor's statistics mean under the options.
struct TensorCheck {
  FlawSet findings;
  FlawSet allowed;
  bool mask = false;
  /// The dump marks it as the start of a chain that did harm. Its own values may be finite.
  bool starts_harm = false;
  /// Why some of its flaws are allowed though nobody asked for that.
  Harmless harmless = Harmless::no;

  [[nodiscard]] bool abnormal() const { return findings.any() || starts_harm; }
};

struct CheckedTensor : TensorCheck {
  Statistics statistics;

  /// The flat position of the first value among the findings, or else among the allowed.
  [[nodiscard]] std::optional<std::uint64_t> first_bad() const;
};

/// What the dump shows of how a weight went bad.
struct WeightCause {
  enum class Kind : std::uint8_t {
    running_statistic,  ///< Of a norm layer, which updates it in the forward pass.
    loaded,             ///< No step came before it.
    before_the_dump,    ///< The dump has no earlier batch, but the run may have had.
    within_batch,       ///< It was finite earlier in its batch, and has had no gradient since.
    optimizer,          ///< Its last gradient is finite.
    bad_gradient,       ///< Its last gradient is not, but was allowed.
    gradient_missing,   ///< Its last gradient was not read, though the dump may have gradients.
    no_gradients,       ///< The dump has none at all.
  };
  Kind kind = Kind::loaded;
  /// The batch of that last gradient.
  Label gradient_batch;
};

/// The answer.
struct Culprit : FirstCause {
  /// The same tensor in the batches leading up to this one.
  std::vector<std::size_t> history;
  /// The later operators that the bad value passed through, and how many more were left out.
  std::vector<std::size_t> chain;
  std::size_t links_left_out = 0;
  /// For a weight with NaN or Inf that was not traced.
  std::optional<WeightCause> weight;
  /// The tensor whose padded rows or unused slots its values seem to come from.
  std::optional<std::size_t> leaked_from;
  /// Whether the dump shows that a real token is among its bad values.
  bool in_real_token = false;
};

struct BatchRange {
  Label batch;
  Number min = kUnknown, max = kUnknown, abs_max = kUnknown;
  std::uint64_t nan = 0, inf = 0;
  bool integral = false;  ///< Whether they are integer tensors' statistics.
};

/// The largest power of two by which the gradients can be multiplied and still fit.
struct LossScale {
  int exponent = 0;
  std::size_t largest_gradient = 0;  ///< A position in Run::tensors.
  bool keeps_smallest = false;       ///< Whether no nonzero gradient then flushes to zero.
};

/// One rank's part in a bad value.
struct RankSummary {
  /// `undecided` ranks show it first in the same place and alike, as after an all-reduce. Beside a
  /// traced culprit, they are those with abnormal tensors but no chain.
  enum class State : std::uint8_t { clean, made, received, undecided };
  std::int64_t rank = 0;
  State state = State::clean;
  std::optional<std::size_t> first_abnormal;  ///< A position in Run::tensors.
  std::vector<Label> bad_batches;
  /// The stretches of ScanReport::expected_batches that it lacks, each from a position up to
  /// another.
  std::vector<std::pair<std::size_t, std::size_t>> missing_batches;

  [[nodiscard]] std::size_t count_missing_batches() const;
};

std::string_view name_of(RankSummary::State state);

struct ReplicaCheck {
  /// The first tensor that is not the same everywhere.
  struct Mismatch {
    std::size_t tensor = 0;  ///< A position in Run::tensors.
    /// The largest set that agrees, and the rest.
    Ranks agreeing, others;
    /// Of the first of the others from those that agree, where values of one shape were compared.
    Number max_abs = kUnknown;
    std::optional<std::uint64_t> worst;

    [[nodiscard]] bool has_majority() const { return agreeing.size() > others.size(); }
  };
  std::size_t compared = 0, differing = 0;
  std::optional<Mismatch> first;
};

struct ScanReport {
  /// Holds only the tensors that were read. Its errors and notes include the scan's own.
  Run run;
  std::vector<TensorCheck> checks;  ///< One for each of run.tensors.
  bool strict = false;
  bool stopped_early = false;
  /// What a running job has yet to write might show that the first finding is harmless: its batch's
  /// mask, or the weights after its step. Only `possibly` if the dump has had no mask so far.
  enum class Pending : std::uint8_t { no, possibly, probably } pending = Pending::no;
  /// With a culprit, whether it is known to be the first; otherwise Run::order_certain.
  bool order_certain = false;
  std::optional<Culprit> culprit;
  std::vector<Suspect> suspects;
  std::vector<Frame> frames;
  std::vector<BatchRange> batches;
  std::optional<DType> fits;
  std::optional<LossScale> loss_scale;
  std::size_t abnormal = 0;
  /// Empty unless the job had several.
  std::vector<RankSummary> ranks;
  Ranks missing_ranks;
  /// The batches that each rank should have, to judge by the rest of the dump.
  std::vector<std::int64_t> expected_batches;
  std::optional<ReplicaCheck> replicas;

  [[nodiscard]] CheckedTensor checked(std::size_t tensor) const {
    return {checks[tensor], *run.tensors[tensor].statistics};
  }
  [[nodiscard]] bool has_findings() const {
    return abnormal > 0 || (replicas && replicas->first) || (strict && !suspects.empty());
  }
  /// Whether the dump itself names the culprit, so that no search was needed.
  [[nodiscard]] bool is_traced() const { return culprit && checks[culprit->tensor].starts_harm; }
  /// Null without a culprit, or if the dump does not say what made it.
  [[nodiscard]] const Operation* culprit_operation() const {
    return culprit ? run.operation_of(run.tensors[culprit->tensor]) : nullptr;
  }
  [[nodiscard]] Ranks ranks_that(RankSummary::State state) const;
  /// The numbers of the first `most` batches that `rank` lacks.
  [[nodiscard]] std::vector<std::int64_t> batches_missing_on(const RankSummary& rank,
                                                             std::size_t most = SIZE_MAX) const;
  [[nodiscard]] bool complete() const {
    return !stopped_early && !run.filtered && !run.ended_early && run.errors.empty();
  }
};

/// Makes `open` scan small files as it lists them, unless some might then be read for nothing.
void scan_while_listing(OpenOptions& open, const ScanOptions& options, const Compute& compute);

/// In a cluster whose processes see different files, only the first gets a report of them all.
ScanReport scan(Run run, const ScanOptions& options, const Compute& compute);

}  // namespace numcheck
