#include "cli/common.hpp"
#include "cli/flight/formats.hpp"

namespace numcheck::cli {
namespace {

class FlightCommand final : public Command {
 public:
  Usage usage() override {
    return {"flight",
            "Find the rank that broke a collective, in PyTorch Flight Recorder dumps",
            {{"DIR", "The folder of one job's dumps, or the files", true}},
            {common_.report_flags(), common_.thread_flags()},
            "Example:\n  numcheck flight ~/.cache/torch"};
  }

  Status run(const std::vector<std::string>& paths) override {
    flight::Job job = flight::open_job(paths, common_.open.threads);
    common_.check_destination(job.inputs);
    const flight::Report report = flight::analyze(std::move(job));
    common_.print_diagnostics(report.job.errors, report.job.skipped);
    common_.present(presentation_of(report));
    return status_of(report);
  }

  void report_failure(const std::string& message, const std::vector<std::string>& paths) override {
    const flight::Report report{.job = {.errors = {{.reason = message}}}};
    common_.present_failure(presentation_of(report), paths);
  }

 private:
  Presentation presentation_of(const flight::Report& report) const {
    return {[&](Table& table) { write_flight_table(table, report); },
            [&](JsonWriter& json) { write_flight_json(json, report, common_.seconds()); },
            [&] { return verdicts_of(report); }};
  }

  Common common_;
};

}  // namespace

std::unique_ptr<Command> make_flight_command() { return std::make_unique<FlightCommand>(); }

}  // namespace numcheck::cli
