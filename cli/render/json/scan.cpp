#include <algorithm>

#include "cli/render/json/reports.hpp"
#include "cli/render/json/shared_fields.hpp"

namespace numcheck::cli {
namespace {

void write_flaws(JsonWriter& json, FlawSet flaws) {
  json.list(kFlaws, [&](Flaw flaw) {
    if (flaws.has(flaw)) json.value(name_of(flaw));
  });
}

void write_source(JsonWriter& json, std::string_view field, const SourceLine& source) {
  if (!source) return;
  json.key(field).object([&] {
    json.field("file", source.file);
    json.field("line", source.line);
    json.key("text").text_or_null(source.text);
  });
}

/// Only the parts that the dump has.
void write_operation(JsonWriter& json, const Operation& operation) {
  if (!operation.op.empty()) json.field("op", operation.op);
  write_source(json, "source", operation.source);
  write_source(json, "library_source", operation.library_source);
  if (!operation.why.empty()) json.field("why", operation.why);
  if (!operation.harm.empty()) json.field("harm", operation.harm);
  if (operation.link) json.field("link", operation.link);
  if (operation.received) json.field("received", true);
}

class ScanJson {
 public:
  ScanJson(JsonWriter& json, const ScanReport& report)
      : json_(json), report_(report), tensors_(report.run.tensors) {}

  void write(double seconds) {
    const Run& run = report_.run;
    write_outcome(json_, "scan", status_of(report_), report_.complete());
    json_.field("status", clean_or_not(status_of(report_)));
    write_order(json_, run.order, report_.order_certain, run.order_doubt);
    json_.key("summary").object([&] {
      write_size(json_, tensors_);
      json_.field("abnormal", report_.abnormal);
      json_.field("seconds", seconds);
    });
    json_.key("first_abnormal");
    report_.culprit ? json_.object([&] { write_culprit(*report_.culprit); }) : json_.null();
    if (report_.fits) write_fit();
    if (report_.replicas) json_.key("replicas").object([&] { write_replicas(*report_.replicas); });
    json_.key("suspects").records(report_.suspects, [&](const Suspect& suspect) {
      write_place(suspect.tensor);
      json_.field("rank", tensors_[suspect.tensor].rank);
      json_.field("kind", name_of(suspect.kind));
      json_.field("message", suspect.evidence);
    });
    if (!run.checkpoints.empty()) write_checkpoints(run.checkpoints);
    json_.field("missing_ranks", report_.missing_ranks);
    const std::size_t most_missing = most_missing_batches_listed();
    json_.key("ranks").records(report_.ranks,
                               [&](const RankSummary& rank) { write_rank(rank, most_missing); });
    write_diagnostics(json_, run.errors, run.skipped, run.notes);
    json_.key("batches").records(report_.batches, [&](const BatchRange& b) { write_batch(b); });
    json_.key("frames").records(report_.frames, [&](const Frame& frame) { write_frame(frame); });
    json_.key("tensors").many_records(tensors_.size(), [&](JsonWriter& json, std::size_t i) {
      write_scanned_tensor(json, report_, i);
    });
  }

  /// An integer tensor's extremes keep all 64 bits.
  void write_extreme(std::string_view field, Number figure, bool integral) {
    json_.key(field);
    integral ? json_.whole_number(figure) : json_.value(figure);
  }

  void write_tensor(std::size_t i) {
    const Tensor& tensor = tensors_[i];
    const CheckedTensor checked = report_.checked(i);
    const Statistics& statistics = checked.statistics;
    const bool integral = !tensor.recorded && is_integral(*tensor.dtype);
    write_identity(json_, tensor);
    json_.field("count", statistics.count);
    json_.field("nan", statistics.nan);
    json_.field("pos_inf", statistics.pos_inf);
    json_.field("neg_inf", statistics.neg_inf);
    json_.field("zero", statistics.zero);
    json_.field("subnormal", statistics.subnormal);
    if (statistics.saturated) json_.field("saturated", statistics.saturated);
    if (report_.fits) {
      json_.field("overflow", statistics.overflow);
      json_.field("underflow", statistics.underflow);
    }
    write_extreme("min", statistics.min, integral);
    write_extreme("max", statistics.max, integral);
    write_extreme("abs_min", statistics.abs_min, integral);
    write_extreme("abs_max", statistics.abs_max, integral);
    json_.field("mean", statistics.mean);
    json_.field("std", statistics.std);
    json_.field("l2", statistics.l2);
    const std::optional<std::uint64_t> first = checked.first_bad();
    json_.key("first_bad_index");
    first ? json_.value(unravel(*first, tensor.shape)) : json_.null();
    write_flaws(json_.key("findings"), checked.findings);
    write_flaws(json_.key("allowed"), checked.allowed);
    json_.field("mask", checked.mask);
    if (const Name parameter = report_.run.parameter_of(tensor); !parameter.empty())
      json_.field("parameter", parameter);
    if (!statistics.samples.empty()) write_samples(statistics.samples, integral);
    if (const Operation* operation = report_.run.operation_of(tensor))
      write_operation(json_, *operation);
  }

  void write_chain() {
    if (report_.culprit_operation() == nullptr) return;
    json_.key("chain").records(report_.culprit->chain, [&](std::size_t i) {
      write_place(i);
      write_operation(json_, *report_.run.operation_of(tensors_[i]));
    });
  }

 private:
  void write_samples(const std::vector<SampleStatistics>& samples, bool integral) {
    std::size_t index = 0;
    std::vector<std::size_t> bad;
    json_.key("samples").records(samples, [&](const SampleStatistics& sample) {
      if (sample.is_bad()) bad.push_back(index);
      json_.field("index", index++);
      write_extreme("min", sample.min, integral);
      write_extreme("max", sample.max, integral);
      json_.field("nan", sample.nan);
      json_.field("inf", sample.pos_inf + sample.neg_inf);
    });
    json_.field("bad_samples", bad);
  }

  void write_culprit(const Culprit& culprit) {
    write_tensor(culprit.tensor);
    json_.field("cause", name_of(culprit.cause));
    json_.key("previous")
        .text_or_null(culprit.previous ? std::string_view(tensors_[*culprit.previous].name) : "");
    write_chain();
  }

  void write_checkpoints(const std::vector<Checkpoint>& checkpoints) {
    const auto last = std::ranges::find_if(checkpoints, &Checkpoint::last_good);
    const bool is_one_series = checkpoints.front().series == checkpoints.back().series;
    json_.key("last_good_checkpoint");
    is_one_series&& last != checkpoints.end() ? json_.value(last->path) : json_.null();
    json_.key("checkpoints").records(checkpoints, [&](const Checkpoint& checkpoint) {
      json_.field("path", checkpoint.path);
      json_.field("series", checkpoint.series);
      json_.field("step", checkpoint.step);
      json_.field("state", name_of(checkpoint.state));
      json_.key("reason").text_or_null(checkpoint.reason);
      json_.field("has_optimizer", checkpoint.has_optimizer);
      json_.field("order_certain", !checkpoint.order_guessed);
      json_.field("last_good", checkpoint.last_good);
    });
  }

  void write_fit() {
    json_.field("fits", name_of(*report_.fits));
    json_.key("loss_scale");
    if (!report_.loss_scale) return json_.null();
    const LossScale& scale = *report_.loss_scale;
    json_.object([&] {
      json_.field("scale", std::ldexp(Number{1}, scale.exponent));
      json_.field("exponent", scale.exponent);
      json_.field("largest_gradient", tensors_[scale.largest_gradient].name);
      json_.field("keeps_smallest", scale.keeps_smallest);
    });
  }

  void write_place(std::size_t i) {
    json_.field("name", tensors_[i].name);
    json_.field("batch", tensors_[i].batch);
    json_.field("call", tensors_[i].call);
  }

  /// For each rank. Whole lists could grow as ranks times batches, however small the dump.
  [[nodiscard]] std::size_t most_missing_batches_listed() const {
    const std::size_t room = 65536 + tensors_.size();
    std::size_t count = 0;
    for (const RankSummary& rank : report_.ranks) count += rank.count_missing_batches();
    return count <= room ? count : std::max<std::size_t>(1, room / report_.ranks.size());
  }

  void write_rank(const RankSummary& rank, std::size_t most_missing) {
    json_.field("rank", rank.rank);
    json_.field("state", name_of(rank.state));
    json_.key("first_abnormal");
    rank.first_abnormal ? json_.object([&] { write_place(*rank.first_abnormal); }) : json_.null();
    json_.field("bad_batches", rank.bad_batches);
    json_.field("missing_batches", report_.batches_missing_on(rank, most_missing));
    json_.field("missing_batch_count", rank.count_missing_batches());
    json_.key("missing_batch_ranges").list(rank.missing_batches, [&](const auto& gap) {
      const std::vector<std::int64_t>& batches = report_.expected_batches;
      json_.value(std::vector{batches[gap.first], batches[gap.second - 1]});
    });
  }

  void write_replicas(const ReplicaCheck& check) {
    json_.field("compared", check.compared);
    json_.field("differing", check.differing);
    json_.key("first");
    if (!check.first) return json_.null();
    const ReplicaCheck::Mismatch& first = *check.first;
    json_.object([&] {
      write_place(first.tensor);
      json_.field("minority", first.has_majority() ? first.others : Ranks());
      json_.field("agreeing", first.agreeing);
      json_.field("others", first.others);
      json_.field("max_abs", first.max_abs);
      json_.key("worst_index");
      first.worst ? json_.value(unravel(*first.worst, tensors_[first.tensor].shape)) : json_.null();
    });
  }

  void write_batch(const BatchRange& batch) {
    json_.field("batch", batch.batch);
    write_extreme("min", batch.min, batch.integral);
    write_extreme("max", batch.max, batch.integral);
    write_extreme("abs_max", batch.abs_max, batch.integral);
    json_.field("nan", batch.nan);
    json_.field("inf", batch.inf);
  }

  void write_frame(const Frame& frame) {
    const Tensor& first = tensors_[frame.front()];
    json_.field("batch", first.batch);
    json_.field("rank", first.rank);
    json_.field("layer", first.layer);
    json_.key("class").text_or_null(first.layer_class);
    json_.field("call", first.call);
    json_.field("backward", is_gradient(first.role));
    json_.key("tensors").records(frame, [&](std::size_t i) { write_tensor(i); });
  }

  JsonWriter& json_;
  const ScanReport& report_;
  const std::vector<Tensor>& tensors_;
};

}  // namespace

void write_scanned_tensor(JsonWriter& json, const ScanReport& report, std::size_t tensor) {
  ScanJson(json, report).write_tensor(tensor);
}

void write_chain(JsonWriter& json, const ScanReport& report) {
  ScanJson(json, report).write_chain();
}

void write_scan_json(JsonWriter& json, const ScanReport& report, double seconds) {
  json.object([&] { ScanJson(json, report).write(seconds); });
}

}  // namespace numcheck::cli
