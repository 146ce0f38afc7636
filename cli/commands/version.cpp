#include "cli/commands/version.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "cli/mpi/mpi.hpp"
#include "numcheck/compute.hpp"
#include "numcheck/open_run.hpp"
#include "src/base/helper_programs.hpp"

namespace numcheck::cli {

std::string describe_version() {
  return fmt::format("numcheck {}\nformats: {}\nback ends: cpu{}{}\nsimd: {}\n", NUMCHECK_VERSION,
                     fmt::join(describe_formats(), ", "), has_cuda() ? ", cuda" : "",
                     has_helper_program(kMpiProgram) ? ", mpi" : "",
                     fmt::join(simd_targets(), ", "));
}

}  // namespace numcheck::cli
