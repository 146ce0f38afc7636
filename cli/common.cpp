#include "cli/common.hpp"

#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "cli/json_report.hpp"
#include "cli/mpi.hpp"
#include "numcheck/text.hpp"

namespace numcheck::cli {
namespace {

std::string_view variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

std::string describe(const Omission& omission) {
  std::string text;
  for (const std::string* part : {&omission.file, &omission.name}) {
    if (!part->empty()) text.append(*part).append(": ");
  }
  return text + omission.reason;
}

bool holds_a_report(const std::string& path) {
  std::string start(kReportStart.size(), '\0');
  std::ifstream(path).read(start.data(), std::ssize(start));
  return start == kReportStart;
}

}  // namespace

void Common::start_compute() {
  compute_.threads = open.threads;
  compute_.cluster = own_cluster();
  if (!gpu_number_) return;
  try {
    compute_.gpu = open_gpu(*gpu_number_, gpu_memory_mb_, open.threads);
  } catch (const std::runtime_error& failure) {
    throw Error("--device cuda: {}", failure.what());
  }
}

bool Common::finish_compute() const {
  if (compute_.cluster != nullptr) compute_.cluster->finish();
  return speaks();
}

void Common::check_destination(const std::vector<std::string>& inputs) const {
  if (is_among(destination_, inputs)) {
    throw Error("-o {}: that is one of the inputs, which are never written; choose another name",
                destination_);
  }
  std::error_code ignored;
  // Opening a FIFO just to try it would end its reader.
  if (speaks() && !std::filesystem::is_fifo(destination_, ignored))
    const Output trial(destination_);
}

bool Common::wants_progress() const {
  return !quiet_ && speaks() && isatty(STDERR_FILENO) != 0 && variable("TERM") != "dumb";
}

double Common::seconds() const {
  const auto passed = std::chrono::steady_clock::now() - start_;
  return static_cast<double>(std::chrono::round<std::chrono::microseconds>(passed).count()) / 1e6;
}

void Common::print_diagnostics(const std::vector<Omission>& errors,
                               const std::vector<Omission>& skipped) const {
  constexpr std::size_t kErrorsShown = 20;
  if (verbose_) {
    complain(fmt::format("{}, simd {}", counted(open.threads, "thread"), current_simd_target()));
    if (compute_.gpu) complain(describe_work(*compute_.gpu));
    for (const Omission& omission : skipped) complain("skipped " + describe(omission));
  }
  for (std::size_t i = 0; i < errors.size(); ++i) {
    if (i == kErrorsShown && !verbose_) {
      return complain(
          fmt::format("and {}; -v prints them all", counted(errors.size() - i, "more error")));
    }
    complain(describe(errors[i]));
  }
}

void Common::present(const Presentation& presentation) const {
  if (format_ == Format::table && quiet_ && destination_.empty()) return;
  Output out(destination_);
  if (format_ == Format::json) {
    JsonWriter json(out, open.threads);
    presentation.json(json);
  } else {
    const bool suits =
        out.is_terminal() && variable("NO_COLOR").empty() && variable("TERM") != "dumb";
    Table table(out, color_ == When::always || (color_ == When::automatic && suits), all_);
    presentation.table(table);
  }
  out.commit();
}

void Common::present_failure(FunctionRef<void(JsonWriter&)> json,
                             const std::vector<std::string>& operands) const {
  if (format_ != Format::json) return;
  // An earlier report must not be left to pass for this one. Any other file may be an input.
  std::error_code ignored;
  const bool safe = !std::filesystem::is_regular_file(destination_, ignored) ||
                    std::filesystem::file_size(destination_, ignored) == 0 ||
                    (holds_a_report(destination_) && !is_among(destination_, operands));
  Output out(safe ? destination_ : "");
  JsonWriter writer(out);
  json(writer);
  out.commit();
}

}  // namespace numcheck::cli
