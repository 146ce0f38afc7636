#include "cli/render/text/ls.hpp"
#include "cli/commands/shared_options.hpp"
#include "cli/render/ci/suites.hpp"
#include "cli/render/json/reports.hpp"

namespace numcheck::cli {
namespace {

class LsCommand final : public Command {
 public:
  Usage usage() override {
    return {"ls",
            "List the tensors in order, with how their names were read",
            {{"PATH", "Files, or folders to search", true}},
            {shared_.report_flags(), shared_.selection_flags(), shared_.reading_flags(),
             shared_.thread_flags()},
            "Example:\n  numcheck ls dump --pattern 'it{batch}/{layer}.bin' --dtype f16",
            "It reads no values."};
  }

  Status run(const std::vector<std::string>& paths) override {
    Run run = open_run(paths, shared_.open);
    shared_.check_destination(run.inputs);
    for (const Tensor& tensor : run.tensors) {
      if (tensor.error) run.errors.push_back(error_of(tensor));
    }
    std::erase_if(run.tensors, [](const Tensor& tensor) { return tensor.error != nullptr; });
    shared_.print_diagnostics(run.errors, {});
    shared_.present(renderers_for(run));
    return status_of(run);
  }

  void report_failure(const std::string& message, const std::vector<std::string>& paths) override {
    const Run run{.errors = {{.reason = message}}};
    shared_.present_failure(renderers_for(run), paths);
  }

  void apply(const NameRule& rule) override { shared_.apply(rule); }

 private:
  Renderers renderers_for(const Run& run) const {
    return {[&](Table& table) { write_ls_table(table, run); },
            [&](JsonWriter& json) { write_ls_json(json, run, shared_.seconds()); },
            [&] { return test_suite_of(run); }};
  }

  SharedOptions shared_;
};

}  // namespace

std::unique_ptr<Command> make_ls_command() { return std::make_unique<LsCommand>(); }

}  // namespace numcheck::cli
