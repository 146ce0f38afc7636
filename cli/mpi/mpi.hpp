#pragma once

// MPI is linked only into numcheck-mpi, so that numcheck starts where there is none. That program
// has these from with_mpi.cpp, and numcheck from hand_over.cpp.

#include "cli/render/status.hpp"
#include "numcheck/cluster.hpp"
#include "src/base/function_ref.hpp"

namespace numcheck::cli {

inline constexpr std::string_view kMpiProgram = "numcheck-mpi";
/// How numcheck-mpi says that there are findings, since MPI's own failures exit with 1.
inline constexpr int kFindingsUnderMpi = 3;

/// Runs `command` here, or has numcheck-mpi run it if the arguments ask for MPI.
Status run_here_or_under_mpi(char** argv, FunctionRef<Status()> command);

/// Null outside numcheck-mpi.
Cluster* own_cluster();

/// Whether this process writes the report and the errors.
inline bool is_reporting_process() {
  return own_cluster() == nullptr || own_cluster()->rank() == 0;
}

}  // namespace numcheck::cli
