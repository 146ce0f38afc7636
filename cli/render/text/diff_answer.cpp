#include <algorithm>
#include <array>

#include "cli/render/text/diff.hpp"
#include "src/base/text.hpp"

namespace numcheck::cli {
namespace {

std::string describe_precision(const SidePrecision& side) {
  std::string text =
      fmt::format("{}{}", name_of(side.compute), side.mixed ? " mixed with f32" : "");
  if (side.weights > side.compute) text += fmt::format(" with {} weights", name_of(side.weights));
  return text;
}

void write_rule(Table& table, const DiffReport& report) {
  if (report.rule == Rule::exact) return table.line("rule: exact");
  if (report.rule == Rule::noise)
    return table.line("rule: noise, as measured on a second healthy run");
  if (report.rule == Rule::tolerance) {
    return table.line(fmt::format("rule: tolerance, rtol {:g} and atol {:g}", report.tolerance.rtol,
                                  report.tolerance.atol));
  }
  if (report.given_precision)
    return table.line(fmt::format("rule: auto, for {} as given", name_of(*report.given_precision)));
  if (!report.first_different ||
      std::ranges::none_of(report.pairs, [](const Pair& pair) { return pair.allowed.has_value(); }))
    return;
  table.line(fmt::format("rule: auto; by their values, REF ran in {} and NEW ran in {}",
                         describe_precision(report.ref_precision),
                         describe_precision(report.other_precision)));
}

/// With the fewest digits that tell it from `other`.
std::string precise(Number value, Number other) {
  if (value == std::trunc(value) && std::abs(value) < 0x1p64L) return fmt::format("{:.0f}", value);
  int digits = 6;
  while (digits < 17 &&
         fmt::format("{:.{}g}", value, digits) == fmt::format("{:.{}g}", other, digits))
    ++digits;
  return fmt::format("{:.{}g}", value, digits);
}

std::string state_origin(const Tensor& tensor, const Divergence& divergence) {
  if (tensor.role == Role::weight)
    return "it is a weight: look at how it was loaded, or at the previous batch's update";
  if (is_incoming(tensor.role))
    return "it is an input: the difference arose before this layer, or came with the data";
  const std::string_view inputs = is_gradient(tensor.role) ? "incoming gradients" : "inputs";
  const bool weights_agree = divergence.weights_agree == true;
  if (divergence.inputs_agree != true) {
    return fmt::format("{}its {} were not compared, so it arose here or since the previous tensor",
                       weights_agree ? "this layer's weights still agree; " : "", inputs);
  }
  return fmt::format("this layer's {}{} still agree, so it arose here", inputs,
                     weights_agree ? " and weights" : "");
}

void write_divergence(Table& table, const DiffReport& report, const Divergence& divergence) {
  const Pair& pair = report.pairs[divergence.pair];
  const Tensor& tensor = report.ref.tensors[pair.ref];
  const Name new_name = report.other.tensors[pair.other].name;
  if (!report.order_certain)
    write_guess_warning(table, report.order == report.ref.order ? report.ref : report.other,
                        report.order_doubt);
  table.gap();
  table.line(fmt::format("first divergent: {}{}{}: {}", display_name(tensor),
                         new_name == tensor.name ? "" : " (" + new_name.str() + " in NEW)",
                         batch_and_rank(tensor), state_reason(pair)),
             Tone::bad);
  for (const Diagnosis& diagnosis : divergence.diagnosis)
    table.line(diagnosis.message, Tone::heading);
  if (pair.assembled) {
    table.line(fmt::format("it is {}; {}", describe(*pair.assembled),
                           divergence.wrong_ranks.empty()
                               ? "none of them stands out"
                               : "wrong on " + name_ranks(divergence.wrong_ranks)),
               Tone::heading);
  }
  if (const auto& values = divergence.worst_values) {
    table.line(
        fmt::format("worst element {}: REF {}, NEW {}", to_string(unravel(*pair.worst, pair.shape)),
                    precise(values->ref, values->other), precise(values->other, values->ref)));
  }
  if (report.pairs.size() > 1) table.line(state_origin(tensor, divergence));
  if (is_gradient(tensor.role) && !divergence.diagnosis.empty() &&
      divergence.diagnosis.front().kind == Diagnosis::Kind::scale) {
    table.line("if NEW's loss is scaled by that factor, give it as --loss-scale");
  }
  if (divergence.passes_as) {
    table.line(fmt::format("if this layer is meant to compute in {0}, give --precision {0}",
                           name_of(*divergence.passes_as)));
  }
}

void write_assembly(Table& table, const DiffReport& report) {
  std::array<std::size_t, 4> kinds = {};
  std::size_t inferred = 0;
  for (const Pair& pair : report.pairs) {
    if (!pair.assembled) continue;
    ++kinds.at(static_cast<std::size_t>(pair.assembled->sharding.kind));
    inferred += pair.assembled->basis == Assembled::Basis::inferred ? 1 : 0;
  }
  if (kinds == decltype(kinds){}) return;
  table.line(fmt::format(
      "shards: {} concatenated, {} summed, {} replicated{}", kinds[1], kinds[2], kinds[3],
      inferred == 0 ? ""
                    : fmt::format("; {} of these inferred from shapes and values (--all shows how)",
                                  inferred)));
}

std::string state_totals(const DiffReport& report) {
  const auto count = [&](Verdict verdict) {
    return std::ranges::count(report.pairs, verdict, &Pair::verdict);
  };
  const std::size_t unpaired = report.only_in_ref.size() + report.only_in_new.size();
  std::string text = counted(report.pairs.size(), "pair");
  const bool by_statistics = std::ranges::any_of(report.pairs, &Pair::by_statistics);
  if (report.divergence) {
    text = fmt::format("{} of {} diverged", count(Verdict::diverged), text);
  } else if (!report.first_different) {
    text += ", all identical";
  } else {
    text +=
        fmt::format("{} within {}",
                    by_statistics ? " with statistics"
                                  : fmt::format(", {} identical and {}", count(Verdict::identical),
                                                count(Verdict::close)),
                    report.rule == Rule::tolerance ? "the tolerance"
                    : report.rule == Rule::exact
                        ? (by_statistics ? "their own precision" : "their own tolerance")
                        : "rounding");
  }
  if (unpaired > 0) text += fmt::format("; {} unpaired", counted(unpaired, "tensor"));
  return text + state_limits(report.stopped_early, report.filtered, report.skipped.size(),
                             report.errors.size());
}

}  // namespace

std::string state_reason(const Pair& pair) {
  const auto over = [&](std::string_view what, double Measures::*measure) {
    return fmt::format("{} {}{:.2e} where rounding explains {:.2e}", what,
                       pair.by_statistics ? "at least " : "", *pair.error.*measure,
                       *pair.allowed.*measure);
  };
  switch (pair.reason) {
    case Reason::shape: return "the shapes differ";
    case Reason::non_finite: return "NaN or Inf on one side";
    case Reason::mask: return "the masks differ";
    case Reason::integer: return "the integers differ";
    case Reason::exact: return "the values differ";
    case Reason::tolerance: return "outside the tolerance";
    case Reason::zeros: return "only one side is zero";
    case Reason::l1: return over("relative L1 error", &Measures::l1);
    case Reason::bias: return over("magnitudes off by", &Measures::bias);
    case Reason::peak: return over("worst element off by", &Measures::peak);
    default: return over("relative error", &Measures::l2);
  }
}

std::string describe(const Assembled& assembled) {
  const Sharding& how = assembled.sharding;
  std::string text = fmt::format("{} replicas", assembled.shards);
  if (how.kind == Sharding::Kind::sum) text = fmt::format("the sum of {} shards", assembled.shards);
  if (how.kind == Sharding::Kind::concat) {
    text = fmt::format("{} shards along axis {}", assembled.shards, int{how.axis});
    if (how.parts > 1) text += fmt::format(", in {} parts", int{how.parts});
  }
  return fmt::format("{} ({})", text, name_of(assembled.basis));
}

void write_diff_answer(Table& table, const DiffReport& report) {
  write_assembly(table, report);
  write_rule(table, report);
  if (report.divergence) {
    write_divergence(table, report, *report.divergence);
    return table.line(state_totals(report));
  }
  if (status_of(report) == Status::ok)
    return table.line("match: " + state_totals(report), Tone::good);
  table.line((report.errors.empty() ? "unpaired: " : "incomplete: ") + state_totals(report),
             Tone::warning);
  if (report.errors.empty())
    table.line("if those tensors are meant to be on one side only, give --ignore-missing");
}

}  // namespace numcheck::cli
