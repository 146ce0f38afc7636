#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <limits>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "numcheck/compute.hpp"
#include "numcheck/parallel.hpp"

namespace numcheck {

struct JobSize {
  std::uint64_t pieces = 1;  ///< At least 1.
  std::uint64_t bytes = 0;
};

/// The merged pieces of a job, or why the earliest failing one failed.
template <class Partial>
using Outcome = std::variant<Partial, std::string>;

/// Runs jobs that are made of pieces, on all threads and roughly in order. A job's pieces are
/// merged strictly in order, so the outcome does not depend on timing.
template <class Partial>
class Schedule {
 public:
  using RunPiece = FunctionRef<Partial(std::size_t job, std::uint64_t piece)>;
  /// Called once for each job, from any thread. May return the last job that is still wanted.
  using Finish = FunctionRef<std::optional<std::size_t>(std::size_t job, Outcome<Partial>&&)>;

  /// Returns how many jobs were wanted. All of those have finished; later ones may have too.
  static std::size_t run(const std::vector<JobSize>& jobs, const Compute& compute,
                         RunPiece run_piece, Finish finish) {
    std::vector<std::uint64_t> starts;
    std::uint64_t pieces = 0;
    std::uint64_t bytes = 0;
    for (const JobSize& job : jobs) {
      starts.push_back(pieces);
      pieces += job.pieces;
      bytes += job.bytes;
    }
    Schedule schedule;
    std::atomic<std::size_t> wanted = jobs.size();
    std::atomic<std::uint64_t> bytes_done = 0;
    parallel_for(pieces, compute.threads, [&](std::size_t item) {
      const std::size_t job = std::ranges::upper_bound(starts, item) - starts.begin() - 1;
      if (job >= wanted) return;
      const std::uint64_t piece = item - starts[job];
      std::optional<Outcome<Partial>> outcome;
      try {
        outcome = run_piece(job, piece);
      } catch (const std::exception& failure) {
        outcome = explain(failure);
      }
      if (compute.progress)
        compute.progress(bytes_done += jobs[job].bytes / jobs[job].pieces, bytes);
      if (jobs[job].pieces > 1) {
        outcome = schedule.add(job, piece, jobs[job].pieces, std::move(*outcome));
      }
      if (!outcome) return;
      if (const auto last = finish(job, std::move(*outcome))) {
        std::size_t seen = wanted;
        while (*last + 1 < seen && !wanted.compare_exchange_weak(seen, *last + 1)) {
        }
      }
    });
    return wanted;
  }

 private:
  struct Assembly {
    Outcome<Partial> merged;
    std::uint64_t next = 0;
    std::map<std::uint64_t, Outcome<Partial>> early;
  };

  /// Returns the job's outcome once this was its last piece.
  std::optional<Outcome<Partial>> add(std::size_t job, std::uint64_t piece, std::uint64_t pieces,
                                      Outcome<Partial>&& outcome) {
    const std::lock_guard lock(mutex_);
    Assembly& assembly = open_[job];
    assembly.early.emplace(piece, std::move(outcome));
    for (; assembly.early.contains(assembly.next); ++assembly.next) {
      Outcome<Partial> part = std::move(assembly.early.extract(assembly.next).mapped());
      Partial* merged = std::get_if<Partial>(&assembly.merged);
      if (merged == nullptr) continue;
      if (assembly.next > 0 && std::holds_alternative<Partial>(part)) {
        merged->merge(std::get<Partial>(part));
      } else {
        assembly.merged = std::move(part);
      }
    }
    if (assembly.next < pieces) return std::nullopt;
    return std::move(open_.extract(job).mapped().merged);
  }

  std::mutex mutex_;
  std::map<std::size_t, Assembly> open_;
};

}  // namespace numcheck
