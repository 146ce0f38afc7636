#include "numcheck/follow.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <map>
#include <thread>
#include <unordered_map>

#include <fmt/format.h>

#include "src/base/file_lease.hpp"
#include "src/engine/measure.hpp"
#include "src/scan/rescan.hpp"

namespace numcheck {
namespace {

using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

constexpr auto kLeastPause = 200ms;
/// How long a finding waits for half-written files, which may hold its cause.
constexpr auto kGrace = 3s;
/// A file's time is too coarse to show a second write just after the first.
constexpr auto kSettled = 1s;
/// A job that has written nothing for this long is not taken to be running.
constexpr auto kSilent = 60s;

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

/// Statistics from earlier looks, for as long as their files stay the same.
class Memory {
 public:
  /// Gives each tensor that can be read its statistics. The last look trusts only what is certain.
  void measure_new(Run& run, bool is_last, const ScanOptions& options, const Compute& compute) {
    struct Fresh {
      Tensor* tensor;
      std::string key;  ///< Empty if its statistics will not keep.
      bool is_certain;
    };
    std::unordered_map<std::string, Known> kept;
    std::vector<Tensor> fresh;
    std::vector<Fresh> owners;
    std::unordered_map<const FilePath*, FileState> files;
    std::unordered_map<const FilePath*, std::optional<bool>> writers;
    for (Tensor& tensor : run.tensors) {
      if (!tensor.has_values() ||
          (options.abort_after_batch && tensor.batch > options.abort_after_batch))
        continue;
      const auto file = files.try_emplace(tensor.file.get());
      if (file.second) file.first->second = state_of(tensor.file->path);
      std::string key = key_of(tensor, file.first->second);
      if (auto known = known_.extract(key); known && (known.mapped().is_certain || !is_last)) {
        tensor.statistics = known.mapped().statistics;
        kept.insert(std::move(known));
        continue;
      }
      // Writes through a mapping need not change the file's time at all.
      const auto writer = writers.try_emplace(tensor.file.get());
      if (writer.second) writer.first->second = has_writer(tensor.file->path);
      const std::optional<bool> is_open = writer.first->second;
      const bool keeps = file.first->second.age > kSettled && !is_open.value_or(false);
      fresh.push_back(tensor);
      owners.push_back({&tensor, keeps ? std::move(key) : "", is_open.has_value()});
    }
    measure(fresh, {options.fits, options.batch_axis}, compute);
    for (std::size_t i = 0; i < fresh.size(); ++i) {
      auto& [tensor, key, is_certain] = owners[i];
      tensor->statistics = std::move(fresh[i].statistics);
      if (tensor->statistics && !key.empty())
        kept.emplace(std::move(key), Known{tensor->statistics, is_certain});
    }
    known_ = std::move(kept);
  }

 private:
  struct Known {
    PackedStatistics statistics;
    /// Its file is known to have had no writer when it was read.
    bool is_certain;
  };

  static std::string key_of(const Tensor& tensor, const FileState& file) {
    return fmt::format("{} {} {} {} {} {} {} {}", file.stamp, tensor.batch.value_or(-1),
                       tensor.rank.value_or(-1), tensor.call, name_of(*tensor.dtype),
                       to_string(tensor.shape), tensor.file->path, tensor.name);
  }

  std::unordered_map<std::string, Known> known_;
};

/// Whether every rank has begun a later batch, so that this one is whole.
bool all_are_past(const Run& run, std::int64_t batch) {
  std::map<Label, bool> ranks;
  for (const Tensor& tensor : run.tensors) {
    if (tensor.batch) ranks[tensor.rank] |= tensor.batch > batch;
  }
  return !ranks.empty() && (run.filtered || std::ssize(ranks) >= run.world_size) &&
         std::ranges::all_of(ranks, [](const auto& rank) { return rank.second; });
}

/// A raw or mapped file reads well before it is whole, and then differs from its replicas.
bool may_be_half_written(const ScanReport& report) {
  if (report.abnormal > 0 || !report.replicas || !report.replicas->first) return false;
  const Tensor& unequal = report.run.tensors[report.replicas->first->tensor];
  return std::ranges::any_of(report.run.tensors, [&](const Tensor& copy) {
    return copy.has_values() && copy.id().on_any_rank() == unequal.id().on_any_rank() &&
           (state_of(copy.file->path).age <= kSettled || has_writer(copy.file->path) == true);
  });
}

/// Holds a finding back while what the job writes next may show that it is harmless.
class Patience {
 public:
  bool waits_for(const ScanReport& report, Clock::time_point changed) {
    const Clock::time_point now = Clock::now();
    if (std::exchange(pending_, report.pending) != report.pending) since_ = now;
    if (pending_ == Pending::probably) return now - changed < kSilent;
    return pending_ == Pending::possibly && now - since_ < kGrace;
  }

 private:
  using Pending = ScanReport::Pending;

  Pending pending_ = Pending::no;
  Clock::time_point since_;
};

/// Whether the earlier report's answer has since been shown to be harmless.
bool is_withdrawn(const ScanReport& earlier, const ScanReport& report) {
  if (!earlier.culprit) return false;
  const Tensor& culprit = earlier.run.tensors[earlier.culprit->tensor];
  const auto same = std::ranges::find(report.run.tensors, culprit.id(), &Tensor::id);
  if (same == report.run.tensors.end()) return false;
  const TensorCheck& check = report.checks[same - report.run.tensors.begin()];
  return check.harmless != Harmless::no && !check.abnormal() &&
         look_alike(*culprit.statistics, *same->statistics);
}

/// The job is still running, so files that it is still writing are no trouble.
void excuse_unfinished(ScanReport& report) {
  std::erase_if(report.run.errors, [&](const Diagnostic& error) {
    if (state_of(error.file).age > kSilent) return false;
    report.run.skipped.push_back({error.file, error.name, "still being written"});
    return true;
  });
  report.stopped_early = true;
}

}  // namespace

ScanReport follow(const FollowOptions& following, const ScanOptions& options,
                  const Compute& compute) {
  Memory memory;
  ExcusedBefore excused;
  Patience patience;
  std::uint64_t fingerprint = 0;
  Clock::time_point changed = Clock::now();
  std::optional<Clock::time_point> ending_since;
  std::optional<ScanReport> first_findings;
  for (;;) {
    const bool is_told = following.is_told_to_stop();
    const Clock::time_point start = Clock::now();
    Run run = following.open();
    const Clock::duration listing = Clock::now() - start;
    if (std::exchange(fingerprint, run.fingerprint) != run.fingerprint) changed = Clock::now();
    const bool is_last =
        is_told || (following.idle_limit && start - changed >= *following.idle_limit);
    const bool is_past_end =
        options.abort_after_batch && all_are_past(run, *options.abort_after_batch);
    memory.measure_new(run, is_last || is_past_end, options, compute);
    ScanReport report =
        rescan(std::move(run), options, compute, is_last || is_past_end ? nullptr : &excused);
    if (first_findings && is_withdrawn(*first_findings, report)) {
      first_findings.reset();
      if (!is_past_end) ending_since.reset();
    }
    const bool waits = patience.waits_for(report, changed);
    if (report.has_findings() && !first_findings && !waits && !may_be_half_written(report)) {
      first_findings = report;
      if (!options.fail_fast && !is_last) following.on_findings(report);
    }
    // Never at first sight, since a file may be there just before its line in the manifest.
    if (is_last ||
        (ending_since && (report.run.errors.empty() || start - *ending_since > kGrace))) {
      if (first_findings && !report.has_findings()) {
        report = std::move(*first_findings);
        report.run.notes.emplace_back(
            "this is the dump as it was at the first finding, which has since been overwritten or "
            "removed");
        excuse_unfinished(report);
      }
      if (!is_last && report.has_findings()) excuse_unfinished(report);
      return report;
    }
    if (!ending_since && (is_past_end || (options.fail_fast && first_findings)))
      ending_since = Clock::now();
    // Listing a large dump must not take the file system from the job.
    const Clock::time_point next =
        Clock::now() + std::max<Clock::duration>(kLeastPause, ending_since ? 0s : 4 * listing);
    while (Clock::now() < next && !following.is_told_to_stop()) std::this_thread::sleep_for(20ms);
  }
}

}  // namespace numcheck
