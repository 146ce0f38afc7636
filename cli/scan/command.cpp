#include "cli/common.hpp"
#include "cli/progress.hpp"
#include "cli/scan/formats.hpp"
#include "cli/values.hpp"

namespace numcheck::cli {
namespace {

class ScanCommand final : public Command {
 public:
  Usage usage() override {
    return {"scan",
            "Find NaN and Inf, and name the layer that made the first",
            {{"PATH", "Files, or folders to search", true}},
            {own_flags(), common_.report_flags(), common_.selection_flags(),
             common_.reading_flags(), common_.compute_flags()},
            "Examples:\n"
            "  numcheck scan dump\n"
            "  numcheck scan dump --fits f16 --json -o report.json\n"
            "  numcheck scan dump/step_* --allow '*.scores:-inf'"};
  }

  Status run(const std::vector<std::string>& paths) override {
    common_.start_compute();
    scan_while_listing(common_.open, options_, common_.compute());
    Run run = open_run(paths, common_.open);
    common_.check_destination(run.inputs);
    const ScanReport& report =
        keep_until_exit(scan(std::move(run), options_, Progress(common_).compute()));
    if (!common_.finish_compute()) return Status::ok;
    common_.print_diagnostics(report.run.errors, report.run.skipped);
    common_.present({[&](Table& table) { write_scan_table(table, report); },
                     [&](JsonWriter& json) { write_scan_json(json, report, common_.seconds()); }});
    return status_of(report);
  }

  void report_failure(const std::string& message, const std::vector<std::string>& paths) override {
    const ScanReport report{.run = {.errors = {{.reason = message}}}};
    common_.present_failure(
        [&](JsonWriter& json) { write_scan_json(json, report, common_.seconds()); }, paths);
  }

 private:
  FlagGroup own_flags() {
    using Text = const std::string&;
    constexpr auto kAxes = static_cast<std::int64_t>(kMaxRank);
    return {
        "Checks",
        {{"--max-frames-to-save", "N", "Frames to show, up to the first abnormal one (21)",
          [this](Text v) { options_.max_frames = static_cast<std::size_t>(to_integer(v, 1)); }},
         {"--trace-batch-nums", "LIST", "Show every frame of these batches",
          [this](Text v) { options_.trace_batches.add(v); }},
         {"--abort-after-batch-num", "N", "Read batch N whole, then stop",
          [this](Text v) { options_.abort_after_batch = to_integer(v, 0); }},
         {"--fail-fast", "", "Stop after the first abnormal frame",
          [this](Text) { options_.fail_fast = true; }},
         {"--fits", "DTYPE", "Count what would overflow or flush to zero on a cast to DTYPE",
          [this](Text v) { options_.fits = to_float_type(v); }, "", dtype_choices(true)},
         {"--max-underflow", "SHARE", "The share of nonzero values that may flush to zero (0.5)",
          [this](Text v) { options_.max_underflow = to_real(v, 0, 1); }},
         {"--allow", "GLOB[:KINDS]",
          "List these, but pass them; KINDS from nan,+inf,-inf,overflow,underflow",
          [this](Text v) { options_.allowances.push_back(parse_allowance(v)); }},
         {"--replicas", "GLOB", "These tensors must be the same on every rank",
          [this](Text v) { options_.replicas.push_back(v); }},
         {"--batch-axis", "K", "Also give min and max for each sample along axis K",
          [this](Text v) {
            options_.batch_axis = static_cast<int>(to_integer(v, -kAxes, kAxes - 1));
          }}}};
  }

  Common common_;
  ScanOptions options_;
};

}  // namespace

std::unique_ptr<Command> make_scan_command() { return std::make_unique<ScanCommand>(); }

}  // namespace numcheck::cli
