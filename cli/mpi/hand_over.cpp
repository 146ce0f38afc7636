#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>

#include "cli/mpi/mpi.hpp"
#include "cli/render/output.hpp"
#include "src/base/helper_programs.hpp"
#include "src/base/host.hpp"

namespace numcheck::cli {
namespace {

/// Empty if MPI is not asked for, or if it is not there, which the flag itself then reports.
std::string mpi_program(char** argv) {
  for (; *argv != nullptr && std::string_view(*argv) != "--"; ++argv) {
    if (std::string_view(*argv) == "--mpi")
      return has_helper_program(kMpiProgram) ? find_helper_program(kMpiProgram) : "";
  }
  return "";
}

}  // namespace

Cluster* own_cluster() { return nullptr; }

Status run_here_or_under_mpi(char** argv, FunctionRef<Status()> command) {
  const std::string program = mpi_program(argv);
  if (program.empty()) return command();
  // This process stays, so that even a crash or the OOM killer ends in status 2.
  const pid_t child = fork();
  if (child == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    execv(program.c_str(), argv);
    _exit(127);
  }
  int status = -1;
  while (child > 0 && waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  if (WIFEXITED(status) && WEXITSTATUS(status) == 0) return Status::ok;
  if (WIFEXITED(status) && WEXITSTATUS(status) == kFindingsUnderMpi) return Status::findings;
  if (!WIFEXITED(status) || WEXITSTATUS(status) != static_cast<int>(Status::trouble)) {
    print_error(
        fmt::format("{} failed on {} with {} {}; check its memory limit and the MPI installation",
                    kMpiProgram, host_name(), WIFSIGNALED(status) ? "signal" : "status",
                    WIFSIGNALED(status) ? WTERMSIG(status) : WEXITSTATUS(status)));
  }
  return Status::trouble;
}

}  // namespace numcheck::cli
