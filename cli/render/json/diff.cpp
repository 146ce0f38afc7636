#include <algorithm>
#include <unordered_set>

#include "cli/render/json/reports.hpp"
#include "cli/render/json/shared_fields.hpp"
#include "cli/render/text/diff.hpp"

namespace numcheck::cli {
namespace {

std::string_view status_name(const DiffReport& report) {
  if (!report.errors.empty()) return "error";
  if (!report.divergences.empty()) return "diverged";
  return status_of(report) == Status::ok ? "match" : "unpaired";
}

void write_measures(JsonWriter& json, const std::optional<Measures>& measures) {
  const Measures known = measures.value_or(Measures{NAN, NAN, NAN, NAN});
  json.field("rel_l2", known.l2);
  json.field("rel_l1", known.l1);
  json.field("bias", known.bias);
  json.field("peak", known.peak);
}

class DiffJson {
 public:
  DiffJson(JsonWriter& json, const DiffReport& report) : json_(json), report_(report) {}

  void write(double seconds) {
    write_outcome(json_, "diff", status_of(report_), report_.complete());
    json_.field("status", status_name(report_));
    json_.field("rule", name_of(report_.rule));
    json_.key("precision").object([&] { write_precision(); });
    write_order(json_, report_.order, report_.order_certain, report_.order_doubt);
    json_.key("summary").object([&] { write_summary(seconds); });
    json_.key("first_divergent");
    const Divergence* first = report_.first_divergent();
    first != nullptr ? json_.object([&] { write_divergence(*first); }) : json_.null();
    json_.key("divergences").records(report_.divergences, [&](const Divergence& each) {
      write_divergence(each);
    });
    json_.key("sensitive").records(report_.sensitive, [&](const Sensitivity& each) {
      write_pair(report_.pairs[each.pair]);
      json_.field("message", each.message);
    });
    json_.key("first_different");
    report_.first_different
        ? json_.object([&] { write_pair(report_.pairs[*report_.first_different]); })
        : json_.null();
    write_diagnostics(json_, report_.errors, report_.skipped, report_.notes);
    write_unpaired("only_in_ref", report_.ref, report_.only_in_ref);
    write_unpaired("only_in_new", report_.other, report_.only_in_new);
    json_.field("suggested_flags", flags_for(report_.hint));
    json_.key("templates").records(report_.templates, [&](const NameTemplate& each) {
      json_.field("name", each.ref);
      json_.field("new_name", each.other);
      json_.field("pairs", each.pairs);
      write_basis(each.basis, each.transform);
    });
    json_.key("pairs").many_records(report_.pairs.size(), [&](JsonWriter& json, std::size_t i) {
      DiffJson(json, report_).write_pair(report_.pairs[i]);
    });
  }

 private:
  void write_precision() {
    const auto known = [&](const SidePrecision& side) {
      return report_.pairs.empty() ? "" : name_of(side.compute);
    };
    json_.key("ref").text_or_null(known(report_.ref_precision));
    json_.key("new").text_or_null(known(report_.other_precision));
    json_.key("given").text_or_null(report_.given_precision ? name_of(*report_.given_precision)
                                                            : "");
    if (report_.stated_precision) json_.field("stated", name_of(*report_.stated_precision));
    if (report_.quantized) json_.field("quantized", name_of(*report_.quantized));
  }

  void write_summary(double seconds) {
    std::unordered_set<std::string_view> files;
    std::uint64_t bytes = 0;
    for (const Pair& pair : report_.pairs) {
      for (const Tensor* tensor :
           {&report_.ref.tensors[pair.ref], &report_.other.tensors[pair.other]}) {
        files.insert(tensor->file->path);
        bytes += tensor->bytes();
      }
    }
    const auto count = [&](Verdict verdict) {
      return std::ranges::count(report_.pairs, verdict, &Pair::verdict);
    };
    json_.field("files", files.size());
    json_.field("tensors", report_.pairs.size());
    json_.field("bytes", bytes);
    json_.field("abnormal", count(Verdict::diverged));
    for (const Verdict verdict : {Verdict::identical, Verdict::close, Verdict::diverged})
      json_.field(name_of(verdict), count(verdict));
    json_.field("unpaired", report_.only_in_ref.size() + report_.only_in_new.size());
    json_.field("seconds", seconds);
  }

  void write_place(const Tensor& tensor) {
    json_.field("name", tensor.name);
    json_.field("batch", tensor.batch);
    json_.field("rank", tensor.rank);
    json_.field("call", tensor.call);
  }

  void write_unpaired(std::string_view field, const Run& run,
                      const std::vector<std::size_t>& places) {
    json_.key(field).records(places, [&](std::size_t i) { write_place(run.tensors[i]); });
  }

  /// Differences between integers keep all 64 bits.
  void write_value(std::string_view field, Number value, const Pair& pair) {
    const auto integral = [](const Tensor& tensor) {
      return !tensor.recorded && is_integral(*tensor.dtype);
    };
    const bool whole =
        integral(report_.ref.tensors[pair.ref]) && integral(report_.other.tensors[pair.other]);
    json_.key(field);
    whole&& value == std::trunc(value) ? json_.whole_number(value) : json_.value(value);
  }

  void write_basis(PairedBy basis, std::string_view transform) {
    json_.field("paired_by", name_of(basis));
    if (!transform.empty()) json_.field("transform", transform);
  }

  void write_pair(const Pair& pair) {
    const Tensor& ref = report_.ref.tensors[pair.ref];
    write_place(ref);
    json_.field("new_name", report_.other.tensors[pair.other].name);
    write_basis(pair.paired_by, pair.transform);
    json_.field("layer", ref.layer);
    json_.key("role").text_or_null(name_of(ref.role));
    json_.field("verdict", name_of(pair.verdict));
    json_.key("reason").text_or_null(name_of(pair.reason));
    json_.field("evidence", pair.by_statistics ? "statistics" : "values");
    write_measures(json_, pair.error);
    json_.key("allowed");
    pair.allowed ? json_.object([&] { write_measures(json_, pair.allowed); }) : json_.null();
    write_value("max_abs", pair.max_abs, pair);
    json_.field("cosine", pair.cosine);
    json_.key("worst_index");
    pair.worst ? json_.value(unravel(*pair.worst, pair.shape)) : json_.null();
    if (pair.assembled) json_.key("shards").object([&] { write_shards(*pair.assembled); });
  }

  void write_shards(const Assembled& assembled) {
    const Sharding& how = assembled.sharding;
    json_.field("how", name_of(how.kind));
    json_.field("basis", name_of(assembled.basis));
    json_.field("count", assembled.shards);
    if (how.kind != Sharding::Kind::concat) return;
    json_.field("axis", int{how.axis});
    json_.field("parts", int{how.parts});
  }

  void write_divergence(const Divergence& divergence) {
    const Pair& pair = report_.pairs[divergence.pair];
    write_pair(pair);
    json_.field("confidence", name_of(divergence.confidence));
    json_.field("file", report_.ref.tensors[pair.ref].file->path);
    json_.field("new_file", report_.other.tensors[pair.other].file->path);
    const Divergence::Values values =
        divergence.worst_values.value_or(Divergence::Values{kUnknown, kUnknown});
    write_value("ref_value", values.ref, pair);
    write_value("new_value", values.other, pair);
    if (pair.assembled) json_.field("wrong_ranks", divergence.wrong_ranks);
    json_.field("inputs_agree", divergence.inputs_agree);
    json_.field("weights_agree", divergence.weights_agree);
    json_.key("diagnosis").records(divergence.diagnosis, [&](const Diagnosis& diagnosis) {
      json_.field("kind", name_of(diagnosis.kind));
      json_.field("message", diagnosis.message);
    });
  }

  JsonWriter& json_;
  const DiffReport& report_;
};

}  // namespace

void write_diff_json(JsonWriter& json, const DiffReport& report, double seconds) {
  json.object([&] { DiffJson(json, report).write(seconds); });
}

}  // namespace numcheck::cli
