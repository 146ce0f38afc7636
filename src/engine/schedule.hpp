#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "numcheck/cluster.hpp"
#include "src/engine/wire.hpp"
#include "src/engine/workers.hpp"

namespace numcheck {

struct JobSize {
  std::uint64_t pieces = 1;  ///< At least 1.
  std::uint64_t bytes = 0;
};

/// Runs jobs that are made of pieces, on all threads and roughly in order. A job's pieces are
/// merged strictly in order, so the outcome does not depend on timing. A job ends at its first
/// failure: a piece that throws, or whose Partial has a `failed()` that says so.
template <class Partial>
class Schedule {
 public:
  /// As Workers::run.
  using RunPiece = FunctionRef<void(std::size_t job, std::uint64_t piece, gpu::Batcher*, Partial&)>;
  /// Called once for each job, from any thread, with its merged pieces or its earliest failure. May
  /// return the last job that is still wanted.
  using Finish = FunctionRef<std::optional<std::size_t>(std::size_t job, Outcome<Partial>&&)>;

  /// Returns how many jobs were wanted. All of those have finished; later ones may have too.
  static std::size_t run(const std::vector<JobSize>& jobs, const Compute& compute,
                         RunPiece run_piece, Finish finish) {
    Schedule schedule(jobs, compute, finish);
    const auto run_item = [&](std::uint64_t item, gpu::Batcher* batcher, Partial& into) {
      schedule.attempt(item, run_piece, batcher, into);
    };
    const auto is_wanted = [&](std::uint64_t item) {
      return item < schedule.starts_[schedule.wanted_];
    };
    const auto deliver = [&](std::uint64_t item, Outcome<Partial>&& outcome) {
      schedule.deliver(item, std::move(outcome));
    };
    const Workers<Partial> workers{run_item, is_wanted, deliver};
    if (compute.cluster == nullptr) {
      workers.work(0, schedule.starts_.back(), compute);
    } else {
      for (std::uint64_t item = 0; is_wanted(item);) item = schedule.share_round(item, workers);
    }
    return schedule.wanted_;
  }

 private:
  template <class Number>
  static void lower(std::atomic<Number>& limit, Number to) {
    Number seen = limit;
    while (to < seen && !limit.compare_exchange_weak(seen, to)) {
    }
  }

  static bool tells_of_failure(const Partial& partial) {
    if constexpr (requires { partial.failed(); }) return partial.failed();
    return false;
  }

  static bool is_failure(const Outcome<Partial>& outcome) {
    const Partial* partial = std::get_if<Partial>(&outcome);
    return partial == nullptr || tells_of_failure(*partial);
  }

  Schedule(const std::vector<JobSize>& jobs, const Compute& compute, Finish finish)
      : jobs_(jobs),
        compute_(compute),
        finish_(finish),
        worthwhile_(jobs.size()),
        wanted_(jobs.size()) {
    starts_.reserve(jobs.size() + 1);
    for (const JobSize& job : jobs) {
      worthwhile_[starts_.size() - 1] = job.pieces;
      starts_.push_back(starts_.back() + job.pieces);
      bytes_ += job.bytes;
    }
  }

  [[nodiscard]] std::size_t job_of(std::uint64_t item) const {
    return std::ranges::upper_bound(starts_, item) - starts_.begin() - 1;
  }

  /// Passes over the pieces after a failure, since each would cost as much to fail in its turn.
  /// Those before it still run, and may fail earlier.
  void attempt(std::uint64_t item, RunPiece run_piece, gpu::Batcher* batcher, Partial& into) {
    const std::size_t job = job_of(item);
    const std::uint64_t piece = item - starts_[job];
    if (piece >= worthwhile_[job]) return;
    try {
      run_piece(job, piece, batcher, into);
    } catch (...) {
      lower(worthwhile_[job], piece);
      throw;
    }
    if (tells_of_failure(into)) lower(worthwhile_[job], piece);
  }

  /// Opening a file takes about as long as reading this much.
  [[nodiscard]] std::uint64_t cost_of(std::uint64_t item) const {
    constexpr std::uint64_t kOpening = 64 << 10;
    const JobSize& size = jobs_[job_of(item)];
    return size.bytes / size.pieces + kOpening;
  }

  /// Divides some pieces among the processes by bytes, and then delivers all of them in each.
  /// Rounds bound the results in flight, and what is read past a stop. Returns where it ended.
  std::uint64_t share_round(std::uint64_t begin, Workers<Partial> workers) {
    constexpr std::uint64_t kMostPieces = 1 << 17;
    constexpr std::uint64_t kBytesEach = std::uint64_t{16} << 30;
    Cluster& cluster = *compute_.cluster;
    const auto processes = static_cast<std::uint64_t>(cluster.size());
    std::vector<std::uint64_t> before = {0};
    while (begin + before.size() <= starts_.back() && before.size() <= kMostPieces &&
           before.back() < processes * kBytesEach) {
      before.push_back(before.back() + cost_of(begin + before.size() - 1));
    }
    const auto start_of = [&](std::uint64_t process) -> std::uint64_t {
      return begin + (std::ranges::lower_bound(before, before.back() * process / processes) -
                      before.begin());
    };
    const std::uint64_t first = start_of(cluster.rank());
    std::vector<Outcome<Partial>> own(start_of(cluster.rank() + 1) - first);
    const auto keep = [&](std::uint64_t item, Outcome<Partial>&& outcome) {
      own[item - first] = std::move(outcome);
    };
    const auto all = [](std::uint64_t /*item*/) { return true; };
    Workers<Partial>{workers.run, all, keep}.work(first, first + own.size(), compute_);

    Packer packer;
    for (Outcome<Partial>& outcome : own) carry_outcome(packer, outcome);
    std::uint64_t item = begin;
    for (const std::string& packed : cluster.exchange(packer.packed())) {
      for (Unpacker unpacker(packed); !unpacker.at_end(); ++item) {
        Outcome<Partial> outcome;
        carry_outcome(unpacker, outcome);
        if (workers.is_wanted(item)) deliver(item, std::move(outcome));
      }
    }
    if (item != start_of(processes))
      throw Error("the processes divided the work differently; give each the same flags");
    return item;
  }

  void deliver(std::uint64_t item, std::optional<Outcome<Partial>> outcome) {
    const std::size_t job = job_of(item);
    const JobSize& size = jobs_[job];
    if (compute_.progress) compute_.progress(bytes_done_ += size.bytes / size.pieces, bytes_);
    if (size.pieces > 1) outcome = add(job, item - starts_[job], size.pieces, std::move(*outcome));
    if (!outcome) return;
    if (const auto last = finish_(job, std::move(*outcome))) lower(wanted_, *last + 1);
  }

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
      if (is_failure(assembly.merged)) continue;
      if (assembly.next > 0 && !is_failure(part)) {
        std::get<Partial>(assembly.merged).merge(std::get<Partial>(part));
      } else {
        assembly.merged = std::move(part);
      }
    }
    if (assembly.next < pieces) return std::nullopt;
    return std::move(open_.extract(job).mapped().merged);
  }

  const std::vector<JobSize>& jobs_;
  const Compute& compute_;
  Finish finish_;
  /// The number of each job's first piece among all pieces, and then their count.
  std::vector<std::uint64_t> starts_ = {0};
  /// How many of each job's pieces come before its earliest known failure.
  std::vector<std::atomic<std::uint64_t>> worthwhile_;
  std::uint64_t bytes_ = 0;
  std::atomic<std::uint64_t> bytes_done_ = 0;
  std::atomic<std::size_t> wanted_;
  std::mutex mutex_;
  std::map<std::size_t, Assembly> open_;
};

}  // namespace numcheck
