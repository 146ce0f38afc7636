#include "numcheck/follow.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <thread>
#include <unordered_map>

#include <fmt/format.h>

#include "src/engine/measure.hpp"
#include "src/engine/scanned_source.hpp"

namespace numcheck {
namespace {

using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

constexpr auto kLeastPause = 200ms;
/// How long a finding waits for half-written files, which may hold its cause.
constexpr auto kGrace = 3s;

struct FileState {
  std::string stamp;
  std::chrono::system_clock::duration age = {};
};

FileState state_of(const std::string& path) {
  struct stat status = {};
  if (stat(path.c_str(), &status) != 0) return {.age = 24h};
  return {fmt::format("{} {} {}.{}", status.st_ino, status.st_size, status.st_ctim.tv_sec,
                      status.st_ctim.tv_nsec),
          std::chrono::system_clock::now().time_since_epoch() -
              std::chrono::seconds(status.st_ctim.tv_sec) -
              std::chrono::nanoseconds(status.st_ctim.tv_nsec)};
}

/// Figures from earlier looks, for as long as their files stay the same.
class Memory {
 public:
  /// Gives each tensor that can be read its figures.
  void measure_new(Run& run, const ScanOptions& options, const Compute& compute) {
    // A file's time is too coarse to show a second write just after the first.
    constexpr auto kSettled = 1s;
    std::unordered_map<std::string, Figures> kept;
    std::vector<Tensor> fresh;
    std::vector<std::pair<Tensor*, std::string>> owners;
    std::unordered_map<const FilePath*, FileState> files;
    for (Tensor& tensor : run.tensors) {
      if (!tensor.source || (options.abort_after_batch && tensor.batch > options.abort_after_batch))
        continue;
      const auto file = files.try_emplace(tensor.file.get());
      if (file.second) file.first->second = state_of(tensor.file->path);
      std::string key = key_of(tensor, file.first->second);
      if (auto known = known_.extract(key)) {
        attach(tensor, known.mapped());
        kept.insert(std::move(known));
        continue;
      }
      fresh.push_back(tensor);
      owners.emplace_back(&tensor, file.first->second.age > kSettled ? std::move(key) : "");
    }
    measure(fresh, {options.fits, options.batch_axis}, compute,
            [&](std::size_t i, Outcome<Figures>&& outcome) {
              if (const Figures* figures = std::get_if<Figures>(&outcome))
                attach(*owners[i].first, *figures);
              return std::optional<std::size_t>();
            });
    for (auto& [tensor, key] : owners) {
      const Figures* figures = MeasuredSource::figures_of(*tensor);
      if (figures != nullptr && !key.empty()) kept.emplace(std::move(key), *figures);
    }
    known_ = std::move(kept);
  }

 private:
  static std::string key_of(const Tensor& tensor, const FileState& file) {
    return fmt::format("{} {} {} {} {} {} {} {}", file.stamp, tensor.batch.value_or(-1),
                       tensor.rank.value_or(-1), tensor.call, name_of(*tensor.dtype),
                       to_string(tensor.shape), tensor.file->path, tensor.name);
  }

  static void attach(Tensor& tensor, const Figures& figures) {
    tensor.source =
        std::make_shared<const MeasuredSource>(tensor.source, tensor.shape.size(), figures);
  }

  std::unordered_map<std::string, Figures> known_;
};

/// The job is still running, so files that it is still writing are no trouble.
void excuse_unfinished(ScanReport& report) {
  std::erase_if(report.run.errors, [&](const Omission& error) {
    if (state_of(error.file).age > 60s) return false;
    report.run.skipped.push_back({error.file, error.name, "still being written"});
    return true;
  });
  report.stopped_early = true;
}

}  // namespace

ScanReport follow(const FollowOptions& following, const ScanOptions& options,
                  const Compute& compute) {
  Memory memory;
  std::uint64_t fingerprint = 0;
  Clock::time_point changed = Clock::now();
  std::optional<Clock::time_point> found;
  for (;;) {
    const bool is_last = following.is_told_to_stop();
    const Clock::time_point start = Clock::now();
    Run run = following.open();
    const Clock::duration listing = Clock::now() - start;
    if (std::exchange(fingerprint, run.fingerprint) != run.fingerprint) changed = Clock::now();
    const bool is_idle = following.idle_limit && start - changed >= *following.idle_limit;
    const bool is_past_end = options.abort_after_batch && !run.tensors.empty() &&
                             run.tensors.back().batch > options.abort_after_batch;
    memory.measure_new(run, options, compute);
    ScanReport report = scan(std::move(run), options, compute);
    if (is_last || is_idle) return report;
    if (report.has_findings() && !found && !options.fail_fast) following.on_findings(report);
    const bool may_end = is_past_end || (options.fail_fast && report.has_findings());
    // Never at first sight, since a file may be there just before its line in the manifest.
    if (may_end && found && (report.run.errors.empty() || Clock::now() - *found > kGrace)) {
      if (report.has_findings()) excuse_unfinished(report);
      return report;
    }
    if (!found && (may_end || report.has_findings())) found = Clock::now();
    // Listing a large dump must not take the file system from the job.
    const Clock::time_point next =
        Clock::now() + std::max<Clock::duration>(kLeastPause, may_end ? 0s : 4 * listing);
    while (Clock::now() < next && !following.is_told_to_stop()) std::this_thread::sleep_for(20ms);
  }
}

}  // namespace numcheck
