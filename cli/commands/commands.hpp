#pragma once

#include <memory>
#include <vector>

#include "cli/flags/command.hpp"

namespace numcheck::cli {

using Commands = std::vector<std::unique_ptr<Command>>;

std::unique_ptr<Command> make_scan_command();
std::unique_ptr<Command> make_diff_command();
std::unique_ptr<Command> make_ls_command();
std::unique_ptr<Command> make_show_command();
std::unique_ptr<Command> make_flight_command();
std::unique_ptr<Command> make_completions_command(const Commands& commands);
std::unique_ptr<Command> make_man_command(const Commands& commands);

inline std::vector<Usage> usages_of(const Commands& commands) {
  std::vector<Usage> usages;
  usages.reserve(commands.size());
  for (const auto& command : commands) usages.push_back(command->usage());
  return usages;
}

/// Parses the command line and runs the command that it names.
Status dispatch(const Commands& commands, int argc, char** argv);

}  // namespace numcheck::cli
