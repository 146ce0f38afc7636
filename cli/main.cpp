#include <csignal>

#include "cli/commands/commands.hpp"
#include "cli/mpi/mpi.hpp"
#include "cli/render/output.hpp"
#include "cli/render/text/message.hpp"

int main(int argc, char** argv) {
  using namespace numcheck::cli;
  try {
    // A closed pipe or a file size limit then shows as a failed write, and the status stays ours.
    std::signal(SIGPIPE, SIG_IGN);
    std::signal(SIGXFSZ, SIG_IGN);
    Commands commands;
    commands.push_back(make_scan_command());
    commands.push_back(make_diff_command());
    commands.push_back(make_ls_command());
    commands.push_back(make_show_command());
    commands.push_back(make_flight_command());
    commands.push_back(make_completions_command(commands));
    commands.push_back(make_man_command(commands));
    return static_cast<int>(
        run_here_or_under_mpi(argv, [&] { return dispatch(commands, argc, argv); }));
  } catch (const std::exception&) {
    print_error(describe(numcheck::current_failure()));
    return static_cast<int>(Status::trouble);
  }
}
