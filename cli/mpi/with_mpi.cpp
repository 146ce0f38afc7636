#include <chrono>
#include <climits>
#include <thread>

#include <mpi.h>

#include "cli/mpi/mpi.hpp"
#include "cli/render/text/message.hpp"
#include "numcheck/error.hpp"
#include "src/base/host.hpp"

namespace numcheck::cli {
namespace {

class MpiCluster final : public Cluster {
 public:
  explicit MpiCluster(MPI_Comm processes) : processes_(processes) {
    MPI_Comm_rank(processes, &rank_);
    MPI_Comm_size(processes, &size_);
  }

  [[nodiscard]] int rank() const override { return rank_; }
  [[nodiscard]] int size() const override { return size_; }

  std::vector<std::string> exchange(const std::string& bytes) override {
    std::vector<std::string> all;
    if (failure_.empty()) all = gather(bytes, false);
    if (!failure_.empty()) throw Error("{}", failure_);
    return all;
  }

  void give_up(const Message& reason) override {
    if (failure_.empty() && !finished_)
      gather(fmt::format("process {} on {}: {}", rank_, host_name(), describe(reason)), true);
  }

  void finish() override {
    exchange("");
    finished_ = true;
  }

  std::unique_ptr<Cluster> split(int number) override {
    exchange("");
    MPI_Comm part = MPI_COMM_NULL;
    MPI_Comm_split(processes_, number, rank_, &part);
    return std::make_unique<MpiCluster>(part);
  }

 private:
  /// MPI's own waiting spins, and takes cores from the processes that are still reading.
  static void sleep_until_done(MPI_Request& request) {
    for (int done = 0; MPI_Test(&request, &done, MPI_STATUS_IGNORE), done == 0;) {
      std::this_thread::sleep_for(std::chrono::microseconds(200));
    }
  }

  std::vector<std::string> gather(const std::string& bytes, bool failed) {
    // Negative for a failure, whose reason is never empty.
    const std::int64_t own = failed ? -std::ssize(bytes) : std::ssize(bytes);
    std::vector<std::int64_t> announced(size_);
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Iallgather(&own, 1, MPI_INT64_T, announced.data(), 1, MPI_INT64_T, processes_, &request);
    sleep_until_done(request);
    std::vector<int> counts, starts;
    std::int64_t total = 0;
    for (const std::int64_t size : announced) {
      starts.push_back(static_cast<int>(total));
      counts.push_back(static_cast<int>(std::abs(size)));
      total += std::abs(size);
    }
    if (total > INT_MAX) {
      failure_ = "the results exceed the 2 GiB that MPI can exchange; scan fewer --batches at once";
      return {};
    }
    std::string joined(static_cast<std::size_t>(total), '\0');
    MPI_Allgatherv(bytes.data(), counts[rank_], MPI_BYTE, joined.data(), counts.data(),
                   starts.data(), MPI_BYTE, processes_);
    std::vector<std::string> all;
    for (int i = 0; i < size_; ++i) {
      all.push_back(joined.substr(starts[i], counts[i]));
      if (announced[i] < 0 && failure_.empty()) failure_ = all.back();
    }
    return all;
  }

  MPI_Comm processes_;
  int rank_ = 0, size_ = 1;
  /// All learn of it in the same exchange, and then make no more.
  std::string failure_;
  bool finished_ = false;
};

std::unique_ptr<Cluster> world;

}  // namespace

Cluster* own_cluster() { return world.get(); }

Status run_here_or_under_mpi(char** /*argv*/, FunctionRef<Status()> command) {
  int provided = 0;
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &provided);
  world = std::make_unique<MpiCluster>(MPI_COMM_WORLD);
  const Status status = command();
  MPI_Finalize();
  // A launcher ends the job at the first status that is not 0, so only the speaker gives one.
  if (!is_reporting_process()) return Status::ok;
  return status == Status::findings ? static_cast<Status>(kFindingsUnderMpi) : status;
}

}  // namespace numcheck::cli
