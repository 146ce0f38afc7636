#include <csignal>

#include "cli/command.hpp"
#include "cli/mpi.hpp"
#include "cli/output.hpp"
#include "numcheck/parallel.hpp"

int main(int argc, char** argv) {
  using namespace numcheck::cli;
  try {
    // A closed pipe or a file size limit then shows as a failed write, and the status stays ours.
    std::signal(SIGPIPE, SIG_IGN);
    std::signal(SIGXFSZ, SIG_IGN);
    std::vector<std::unique_ptr<Command>> commands;
    commands.push_back(make_scan_command());
    commands.push_back(make_diff_command());
    commands.push_back(make_ls_command());
    commands.push_back(make_show_command());
    commands.push_back(make_flight_command());
    commands.push_back(make_completions_command(commands));
    return static_cast<int>(run_where_asked(argv, [&] { return dispatch(commands, argc, argv); }));
  } catch (const std::exception& failure) {
    complain(numcheck::explain(failure));
    return static_cast<int>(Status::trouble);
  }
}
