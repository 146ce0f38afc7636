#include "cli/render/text/flight.hpp"
#include "cli/commands/shared_options.hpp"
#include "cli/render/ci/suites.hpp"
#include "cli/render/json/reports.hpp"

namespace numcheck::cli {
namespace {

class FlightCommand final : public Command {
 public:
  Usage usage() override {
    return {"flight",
            "Find the rank that broke a collective, in PyTorch Flight Recorder dumps",
            {{"DIR", "The folder of one job's dumps, or the files", true}},
            {shared_.report_flags(), shared_.thread_flags()},
            "Example:\n  numcheck flight ~/.cache/torch",
            "That is a rank that skipped the call, or made it differently."};
  }

  Status run(const std::vector<std::string>& paths) override {
    flight::Job job = flight::open_job(paths, shared_.open.threads);
    shared_.check_destination(job.inputs);
    const flight::Report report = flight::analyze(std::move(job));
    shared_.print_diagnostics(report.job.errors, report.job.skipped);
    shared_.present(renderers_for(report));
    return status_of(report);
  }

  void report_failure(const std::string& message, const std::vector<std::string>& paths) override {
    const flight::Report report{.job = {.errors = {{.reason = message}}}};
    shared_.present_failure(renderers_for(report), paths);
  }

 private:
  Renderers renderers_for(const flight::Report& report) const {
    return {[&](Table& table) { write_flight_table(table, report); },
            [&](JsonWriter& json) { write_flight_json(json, report, shared_.seconds()); },
            [&] { return test_suite_of(report); }};
  }

  SharedOptions shared_;
};

}  // namespace

std::unique_ptr<Command> make_flight_command() { return std::make_unique<FlightCommand>(); }

}  // namespace numcheck::cli
