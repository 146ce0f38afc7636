#include "src/diff/divergences.hpp"

#include <algorithm>
#include <map>
#include <set>
#include <span>

#include "src/cause/search.hpp"
#include "src/diff/rule/constants.hpp"
#include "src/diff/rule/observation.hpp"

namespace numcheck {
namespace {

std::size_t on(Side side, const Pair& pair) { return side == Side::ref ? pair.ref : pair.other; }

Trace trace_of(Side side, const DiffReport& report, std::span<const Pair> pairs,
               const std::map<std::size_t, Diagnostic>& unread) {
  const Run& run = side == Side::ref ? report.ref : report.other;
  std::vector<Mark> marks(run.tensors.size(), Mark::unknown);
  for (const std::size_t i : side == Side::ref ? report.only_in_ref : report.only_in_new)
    marks[i] = Mark::unpaired;
  // A tensor may be in several pairs, and the worst of them counts.
  for (const Pair& pair : pairs) marks[on(side, pair)] = Mark::sound;
  for (const auto& [place, error] : unread) marks[on(side, pairs[place])] = Mark::unknown;
  for (const Pair& pair : pairs) {
    if (pair.verdict == Verdict::diverged) marks[on(side, pair)] = Mark::flagged;
  }
  return {run, std::move(marks)};
}

/// The marks of the inputs, or of the weights, of one frame on both sides.
class Agreement {
 public:
  void add(Mark mark) { marks_.insert(mark); }

  /// Absent unless one differs, or there are some and all were compared.
  [[nodiscard]] std::optional<bool> verdict() const {
    if (marks_.contains(Mark::flagged)) return false;
    return marks_ == std::set{Mark::sound} ? std::optional(true) : std::nullopt;
  }

 private:
  std::set<Mark> marks_;
};

void add_frame(const Trace& trace, std::size_t member, Agreement& inputs, Agreement& weights) {
  for (const std::size_t i : trace.frame_of(member)) {
    if (goes_into_frame(trace[i].role))
      (trace[i].role == Role::weight ? weights : inputs).add(trace.mark(i));
  }
}

/// The errors that the diverged tensors of one pass have handed on so far.
class Carried {
 public:
  void add(const Pair& pair) {
    const Measures whole = {1, 1, 1, INFINITY};
    Measures error = pair.error && pair.evidence.holds_floats && pair.reason >= Reason::exact
                         ? *pair.error
                         : whole;
    // An error in a few values spreads over all.
    error.l1 = std::max(error.l1, error.l2);
    Measures& level = levels_.at(static_cast<std::size_t>(stream_of(pair.evidence.role)));
    level = larger(level, error);
    has_zeros_ = has_zeros_ || pair.reason == Reason::zeros || pair.reason == Reason::unwritten;
    has_non_finite_ =
        has_non_finite_ || pair.reason == Reason::non_finite || pair.reason == Reason::shape;
  }

  /// The largest error that may follow from them in this pair. A weight is computed from none.
  [[nodiscard]] Measures limit_for(const Pair& pair) const {
    const Stream stream = stream_of(pair.evidence.role);
    Measures level;
    for (std::size_t i = 0; stream != Stream::weights && i <= static_cast<std::size_t>(stream);
         ++i) {
      // Gates turn an error of the forward pass into about its square root.
      const bool crosses =
          i <= static_cast<std::size_t>(Stream::activations) && stream >= Stream::gradients;
      const double size = levels_.at(i).l2;
      level =
          larger(level, times(levels_.at(i), crosses && size > 0
                                                 ? std::max(1.0, rule::kGateFlips / std::sqrt(size))
                                                 : 1));
    }
    // Scatter that came from them may turn into a bias, but into no larger one.
    const double bias = std::max(level.bias, pair.error ? std::min(level.l1, scatter_of(pair)) : 0);
    return {rule::kJump.l2 * level.l2, rule::kJump.l1 * level.l1,
            rule::kJump.l1 * (stream >= Stream::gradients ? level.l1 : bias),
            level.l2 > 0 ? INFINITY : 0};
  }

  [[nodiscard]] bool explains(const Pair& pair) const {
    const Measures limit = limit_for(pair);
    if (limit.l2 == 0) return false;
    if (pair.reason == Reason::non_finite) return has_non_finite_ || limit.l2 >= 1;
    if (!pair.error || !pair.evidence.holds_floats || pair.reason == Reason::mask) return true;
    if (pair.reason == Reason::zeros || pair.reason == Reason::unwritten) return has_zeros_;
    return exceeded(*pair.error, larger(limit, pair.allowed.value_or(limit))) == Reason::none;
  }

 private:
  std::array<Measures, kStreams> levels_;
  bool has_non_finite_ = false, has_zeros_ = false;
};

class EntrySearch {
 public:
  EntrySearch(DiffReport& report, Side side, std::span<const Pair> pairs,
              const std::map<std::size_t, Diagnostic>& unread)
      : report_(report),
        side_(side),
        pairs_(pairs),
        lead_(trace_of(side, report, pairs, unread)),
        facing_(trace_of(side == Side::ref ? Side::other : Side::ref, report, pairs, unread)) {}

  std::vector<ErrorEntry> run() {
    for (std::size_t i = 0; i < pairs_.size(); ++i) {
      if (pairs_[i].verdict == Verdict::diverged) visit(i);
    }
    return std::move(entries_);
  }

 private:
  [[nodiscard]] const Tensor& tensor_of(std::size_t pair) const {
    return lead_[on(side_, pairs_[pair])];
  }

  /// The diverged pair of a tensor. Pairs are in the order of the lead run's tensors.
  [[nodiscard]] std::size_t pair_of(std::size_t tensor) const {
    auto pair = std::ranges::lower_bound(pairs_, tensor, {},
                                         [&](const Pair& each) { return on(side_, each); });
    while (pair->verdict != Verdict::diverged) ++pair;
    return static_cast<std::size_t>(pair - pairs_.begin());
  }

  [[nodiscard]] bool is_pinned(std::size_t pair) const {
    return report_.rule == Rule::measured && report_.other.noise.empty() &&
           report_.other.tensors[pairs_[pair].other].pinned;
  }

  /// The flagged tensor that went into this one's frame and was used as it is, if there is one.
  [[nodiscard]] std::optional<std::size_t> source_in_frame(std::size_t pair) const {
    if (goes_into_frame(tensor_of(pair).role)) return std::nullopt;
    for (const std::size_t i : lead_.frame_of(on(side_, pairs_[pair]))) {
      if (lead_.is_flagged(i) && goes_into_frame(lead_[i].role) && !is_pinned(pair_of(i)))
        return pair_of(i);
    }
    return std::nullopt;
  }

  void visit(std::size_t pair) {
    const Tensor& tensor = tensor_of(pair);
    const auto [place, is_first] = carried_.try_emplace(tensor.pass());
    Carried& carried = place->second;
    if (is_first) {
      const FirstCause first = find_first_cause(lead_, on(side_, pairs_[pair]));
      if (carried_.size() == 1) {
        report_.order_certain = first.certain;
        if (!first.certain) report_.order_doubt = doubt_about(lead_, first);
      }
      const std::size_t cause = pair_of(first.tensor);
      add(cause, carried);
      hand_on(cause, carried);
    }
    // In a guessed order any tensor may follow from the first, unless it is a weight.
    if (lead_.run.order_trusted || tensor.role == Role::weight) {
      const std::size_t source = source_in_frame(pair).value_or(pair);
      if (!carried.explains(pairs_[source]) && !(is_first && !is_pinned(pair)))
        add(source, carried);
    }
    hand_on(pair, carried);
  }

  /// In a pinned run nothing is handed on, and a weight's error ends with its layer's output.
  void hand_on(std::size_t pair, Carried& carried) const {
    const Groups::Members frame =
        facing_.frame_of(side_ == Side::ref ? pairs_[pair].other : pairs_[pair].ref);
    const bool ends_here =
        tensor_of(pair).role == Role::weight && report_.rule == Rule::measured &&
        std::ranges::any_of(frame, [&](std::size_t i) { return facing_[i].pinned; });
    if (!is_pinned(pair) && !ends_here) carried.add(pairs_[pair]);
  }

  /// A layer is listed once for each role, whatever its calls, batches and ranks.
  void add(std::size_t pair, const Carried& carried) {
    const Tensor& tensor = tensor_of(pair);
    const bool by_name =
        tensor.role == Role::weight || tensor.role == Role::grad || tensor.role == Role::none;
    if (!listed_.emplace((by_name ? tensor.name : tensor.layer).number(), tensor.role).second)
      return;
    Agreement inputs, weights;
    add_frame(lead_, on(side_, pairs_[pair]), inputs, weights);
    add_frame(facing_, side_ == Side::ref ? pairs_[pair].other : pairs_[pair].ref, inputs, weights);
    ErrorEntry& entry = entries_.emplace_back(ErrorEntry{
        {.pair = pair, .inputs_agree = inputs.verdict(), .weights_agree = weights.verdict()}});
    if (pairs_[pair].allowed)
      entry.explained = larger(*pairs_[pair].allowed, carried.limit_for(pairs_[pair]));
  }

  DiffReport& report_;
  Side side_;
  std::span<const Pair> pairs_;
  Trace lead_, facing_;
  std::map<PassId, Carried> carried_;
  std::set<std::pair<std::uint32_t, Role>> listed_;
  std::vector<ErrorEntry> entries_;
};

}  // namespace

std::vector<ErrorEntry> find_entries(DiffReport& report, const Pairing& pairing,
                                     std::span<const Pair> pairs,
                                     const std::map<std::size_t, Diagnostic>& unread) {
  const Run& run = pairing.lead == Side::ref ? report.ref : report.other;
  report.order = run.order;
  report.order_certain = run.order_certain();
  report.order_doubt = run.order_doubt;
  if (std::ranges::count(pairs, Verdict::diverged, &Pair::verdict) == 0) return {};
  return EntrySearch(report, pairing.lead, pairs, unread).run();
}

}  // namespace numcheck
