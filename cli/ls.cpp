#include <algorithm>

#include "cli/common.hpp"
#include "cli/json_report.hpp"
#include "numcheck/text.hpp"

namespace numcheck::cli {
namespace {

Status status_of(const Run& run) { return run.errors.empty() ? Status::ok : Status::trouble; }

void write_json(JsonWriter& json, const Run& run, double seconds) {
  json.object([&] {
    write_outcome(json, "ls", status_of(run), run.errors.empty() && !run.filtered);
    write_order(json, run.order, run.order_certain(), run.order_doubt);
    json.key("summary").object([&] {
      write_size(json, run.tensors);
      json.field("seconds", seconds);
    });
    write_omissions(json, run.errors, run.skipped, run.notes);
    json.key("tensors").many_records(run.tensors.size(), [&](JsonWriter& record, std::size_t i) {
      const Tensor& tensor = run.tensors[i];
      write_identity(record, tensor);
      record.field("count", tensor.recorded
                                ? tensor.recorded->count
                                : element_count(tensor.shape) * components_in(*tensor.dtype));
    });
  });
}

void write_table(Table& table, const Run& run) {
  Grid grid{"rrlrlllll",
            {"batch", "rank", "name", "call", "layer", "role", "dtype", "shape", "file"}};
  const bool any_calls =
      std::ranges::any_of(run.tensors, [](const Tensor& t) { return t.call > 0; });
  const bool any_roles =
      std::ranges::any_of(run.tensors, [](const Tensor& t) { return t.layer != t.name; });
  for (const Tensor& tensor : run.tensors) {
    grid.add({to_text(tensor.batch), to_text(tensor.rank), tensor.name,
              any_calls ? std::to_string(tensor.call) : "", any_roles ? tensor.layer : "",
              std::string(name_of(tensor.role)),
              std::string(tensor.dtype ? name_of(*tensor.dtype) : ""),
              tensor.shape_known || tensor.source ? to_string(tensor.shape) : "",
              tensor.file->relative});
  }
  table.grid(grid);
  table.gap();
  for (const Omission& skipped : run.skipped) {
    table.line(fmt::format("skipped {}{}{}: {}", skipped.file, skipped.name.empty() ? "" : ": ",
                           skipped.name, skipped.reason),
               Tone::faint);
  }
  table.notes(run.notes);
  if (run.tensors.empty()) return;
  if (run.order_certain()) {
    table.line(fmt::format("order: {}", name_of(run.order)));
  } else {
    table.line(fmt::format("order: {}, a guess: {}", name_of(run.order), run.order_doubt),
               Tone::warning);
  }
  table.line(fmt::format("{} in {}, {}{}", counted(run.tensors.size(), "tensor"),
                         counted(count_files(run.tensors), "file"),
                         human_bytes(count_bytes(run.tensors)),
                         run.errors.empty() ? "" : "; " + counted(run.errors.size(), "error")));
}

Verdicts verdicts_of(const Run& run) {
  Verdicts verdicts{
      "ls", {{counted(run.tensors.size(), "tensor") + " listed"}}, {}, run.errors, run.notes};
  for (const Tensor& tensor : run.tensors) verdicts.cases.push_back(case_of(tensor, ""));
  return verdicts;
}

class LsCommand final : public Command {
 public:
  Usage usage() override {
    return {"ls",
            "List the tensors in order, with how their names were read",
            {{"PATH", "Files, or folders to search", true}},
            {common_.report_flags(), common_.selection_flags(), common_.reading_flags(),
             common_.thread_flags()},
            "Example:\n  numcheck ls dump --pattern 'it{batch}/{layer}.bin' --dtype f16"};
  }

  Status run(const std::vector<std::string>& paths) override {
    Run run = open_run(paths, common_.open);
    common_.check_destination(run.inputs);
    for (const Tensor& tensor : run.tensors) {
      if (tensor.error) run.errors.push_back(error_of(tensor));
    }
    std::erase_if(run.tensors, [](const Tensor& tensor) { return tensor.error != nullptr; });
    common_.print_diagnostics(run.errors, {});
    common_.present(presentation_of(run));
    return status_of(run);
  }

  void report_failure(const std::string& message, const std::vector<std::string>& paths) override {
    const Run run{.errors = {{.reason = message}}};
    common_.present_failure(presentation_of(run), paths);
  }

  void apply(const NameRule& rule) override { common_.apply(rule); }

 private:
  Presentation presentation_of(const Run& run) const {
    return {[&](Table& table) { write_table(table, run); },
            [&](JsonWriter& json) { write_json(json, run, common_.seconds()); },
            [&] { return verdicts_of(run); }};
  }

  Common common_;
};

}  // namespace

std::unique_ptr<Command> make_ls_command() { return std::make_unique<LsCommand>(); }

}  // namespace numcheck::cli
