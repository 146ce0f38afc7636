#include "formats/containers/hdf5/helper_pool.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <mutex>
#include <system_error>
#include <variant>
#include <vector>

#include "numcheck/error.hpp"
#include "src/base/helper_programs.hpp"

namespace numcheck::hdf5 {
namespace {

[[noreturn]] void throw_cannot_start(int error) {
  throw Error(Remedy::fewer_threads,
              "cannot start the process that reads HDF5: {}; check ulimit -u and -n",
              std::generic_category().message(error));
}

/// Moves a descriptor clear of the numbers that it is about to be given in the helper.
Descriptor set_aside(const Descriptor& descriptor) {
  Descriptor moved(descriptor ? fcntl(descriptor.get(), F_DUPFD_CLOEXEC, kMemoryFd + 1) : -1);
  if (!moved) throw_cannot_start(errno);
  return moved;
}

}  // namespace

class Helper {
 public:
  Helper() : memory_(set_aside(Descriptor(memfd_create("numcheck-hdf5", MFD_CLOEXEC)))) {
    std::string name = find_helper_program("numcheck-hdf5");
    std::array<int, 2> ends = {};
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
      throw_cannot_start(errno);
    }
    socket_ = Descriptor(ends[0]);
    const Descriptor far_end = set_aside(Descriptor(ends[1]));

    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, far_end.get(), kSocketFd);
    posix_spawn_file_actions_adddup2(&actions, memory_.fd(), kMemoryFd);
    // Filter plugins print, and must not spoil the report.
    posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
    posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
    std::string argument(kHelperArgument);
    const std::array<char*, 3> arguments = {name.data(), argument.data(), nullptr};
    const int error =
        posix_spawn(&pid_, name.c_str(), &actions, nullptr, arguments.data(), environ);
    posix_spawn_file_actions_destroy(&actions);
    if (error != 0) throw_cannot_start(error);
  }
  Helper(const Helper&) = delete;
  Helper& operator=(const Helper&) = delete;
  ~Helper() { end(); }

  [[nodiscard]] int socket() const { return socket_.get(); }
  SharedMemory& memory() { return memory_; }

  /// Stops the process, which only ever reads, and returns the signal that ended it.
  int end() {
    if (pid_ == 0) return 0;
    kill(pid_, SIGKILL);
    int status = 0;
    while (waitpid(pid_, &status, 0) < 0 && errno == EINTR) {
    }
    pid_ = 0;
    return WIFSIGNALED(status) ? WTERMSIG(status) : 0;
  }

 private:
  SharedMemory memory_;
  Descriptor socket_;
  pid_t pid_ = 0;
};

namespace {

struct Pool {
  std::mutex mutex;
  std::vector<std::unique_ptr<Helper>> idle;
};

Pool& pool() {
  static Pool instance;
  return instance;
}

std::unique_ptr<Helper> take_idle_helper() {
  const std::lock_guard lock(pool().mutex);
  if (pool().idle.empty()) return nullptr;
  std::unique_ptr<Helper> helper = std::move(pool().idle.back());
  pool().idle.pop_back();
  return helper;
}

}  // namespace

void retire_idle_helpers() {
  const std::lock_guard lock(pool().mutex);
  pool().idle.clear();
}

Request::Request(const Query& query) : helper_(take_idle_helper()) {
  if (helper_ && send_query(helper_->socket(), query)) return;
  helper_ = std::make_unique<Helper>();
  if (!send_query(helper_->socket(), query)) throw_cannot_start(errno);
}

Request::~Request() {
  // After a failure libhdf5's state is suspect, and must not touch another file.
  if (!succeeded_) return;
  const std::lock_guard lock(pool().mutex);
  pool().idle.push_back(std::move(helper_));
}

std::optional<Reply> Request::next() {
  std::optional<Reply> reply = receive_reply(helper_->socket());
  if (!reply) {
    const int signal = helper_->end();
    if (signal == 0) {
      throw Error("numcheck-hdf5 did not start; run {} to see which library it lacks",
                  find_helper_program("numcheck-hdf5"));
    }
    throw Error("libhdf5 {} while reading it. The file is probably corrupt; copy or dump it again",
                signal == SIGPROF ? "hung" : fmt::format("crashed (signal {})", signal));
  }
  const End* end = std::get_if<End>(&*reply);
  if (end == nullptr) return reply;
  if (end->failure) throw Error(*end->failure);
  succeeded_ = true;
  return std::nullopt;
}

std::byte* Request::values(std::size_t size) { return helper_->memory().reserve(size); }

}  // namespace numcheck::hdf5
