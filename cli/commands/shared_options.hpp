#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <vector>

#include "cli/commands/commands.hpp"
#include "cli/render/ci/test_suite.hpp"
#include "cli/render/json/writer.hpp"
#include "cli/render/text/table.hpp"
#include "numcheck/compute.hpp"
#include "numcheck/open_run.hpp"
#include "src/base/host.hpp"

namespace numcheck::cli {

enum class Format : std::uint8_t { table, json, junit, github };
enum class When : std::uint8_t { automatic, always, never };

/// A command's result, ready for any format.
struct Renderers {
  std::function<void(Table&)> table;
  std::function<void(JsonWriter&)> json;
  std::function<TestSuite()> suite;
  /// The fields of the page's data, for the commands that have --html.
  std::function<void(JsonWriter&)> page;
};

/// Freeing a large report piece by piece would take a twentieth of the whole run.
template <class Report>
const Report& keep_until_exit(Report report) {
  static const Report* volatile kept = nullptr;
  kept = new Report(std::move(report));
  return *kept;
}

/// The flags that all commands share, and the way from a result to the user.
class SharedOptions {
 public:
  OpenOptions open{.threads = default_threads()};

  FlagGroup report_flags();
  FlagGroup report_flags_with_html();
  FlagGroup selection_flags();
  FlagGroup reading_flags();
  FlagGroup thread_flags();
  /// Those, and the ones that say where values are read.
  FlagGroup compute_flags();

  /// Opens the device that the flags ask for, or throws Error. For before the files are listed.
  void start_compute();
  /// Throws Error if another process has failed. Returns whether this one is to report.
  [[nodiscard]] bool finish_compute() const;
  [[nodiscard]] const Compute& compute() const { return compute_; }

  /// Throws Error if the report or the map would replace one of `inputs`, and WriteError if it
  /// cannot be written. For before the work, which may be long.
  void check_destination(const std::vector<std::string>& inputs,
                         const std::string& saved_map = "") const;
  [[nodiscard]] bool wants_page() const { return !page_.empty(); }
  [[nodiscard]] bool is_quiet() const { return quiet_; }
  [[nodiscard]] bool wants_progress() const;
  [[nodiscard]] double seconds() const;

  /// Errors, and with -v what was skipped, go to standard error.
  void print_diagnostics(const std::vector<Diagnostic>& errors,
                         const std::vector<Diagnostic>& skipped) const;
  void present(const Renderers& renderers) const;
  /// For a command that did not get as far as knowing its inputs.
  void present_failure(const Renderers& renderers, const std::vector<std::string>& operands) const;
  void apply(const NameRule& rule) {
    if (rule.exclude) open.selection.exclude.push_back(rule.glob);
  }

 private:
  void write_report(const std::string& destination, const Renderers& renderers) const;

  Compute compute_;
  std::optional<int> gpu_number_;
  std::uint64_t gpu_memory_mb_ = 64;
  Format format_ = Format::table;
  std::string destination_, page_, config_;
  When color_ = When::automatic;
  bool all_ = false;
  bool quiet_ = false;
  bool verbose_ = false;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

}  // namespace numcheck::cli
