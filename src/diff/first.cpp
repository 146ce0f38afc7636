#include "src/diff/first.hpp"

#include <algorithm>
#include <map>
#include <set>
#include <span>

#include "src/cause/search.hpp"

namespace numcheck {
namespace {

struct MarkedRun {
  const Run& run;
  std::vector<Mark> marks;
};

std::size_t on(Side side, const Pair& pair) { return side == Side::ref ? pair.ref : pair.other; }

MarkedRun mark_run(Side side, const DiffReport& report, std::span<const Pair> pairs,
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

void add_frame(const MarkedRun& side, std::size_t member, Agreement& inputs, Agreement& weights) {
  const FrameId frame = side.run.tensors[member].frame();
  for (std::size_t i = 0; i < side.marks.size(); ++i) {
    const Tensor& tensor = side.run.tensors[i];
    if (goes_into_frame(tensor.role) && tensor.frame() == frame)
      (tensor.role == Role::weight ? weights : inputs).add(side.marks[i]);
  }
}

}  // namespace

void name_first_divergence(DiffReport& report, const Pairing& pairing, std::span<const Pair> pairs,
                           const std::map<std::size_t, Diagnostic>& unread) {
  const Side side = pairing.lead;
  const Run& run = side == Side::ref ? report.ref : report.other;
  report.order = run.order;
  report.order_certain = run.order_certain();
  report.order_doubt = run.order_doubt;
  const auto listed_first = std::ranges::find(pairs, Verdict::diverged, &Pair::verdict);
  if (listed_first == pairs.end()) return;

  const MarkedRun lead = mark_run(side, report, pairs, unread);
  const Trace trace(run, lead.marks);
  const FirstCause first = find_first_cause(trace, on(side, *listed_first));
  report.order_certain = first.certain;
  if (!first.certain) report.order_doubt = doubt_about(trace, first);
  const auto pair = std::ranges::find_if(pairs, [&](const Pair& each) {
    return each.verdict == Verdict::diverged && on(side, each) == first.tensor;
  });

  const Side facing = side == Side::ref ? Side::other : Side::ref;
  Agreement inputs, weights;
  add_frame(lead, first.tensor, inputs, weights);
  add_frame(mark_run(facing, report, pairs, unread), on(facing, *pair), inputs, weights);
  report.divergence = {.pair = static_cast<std::size_t>(pair - pairs.begin()),
                       .inputs_agree = inputs.verdict(),
                       .weights_agree = weights.verdict()};
}

}  // namespace numcheck
