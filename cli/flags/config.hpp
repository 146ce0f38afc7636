#pragma once

#include <map>
#include <string>
#include <vector>

#include "cli/flags/command.hpp"

namespace numcheck::cli {

/// What a config says to one command.
struct Config {
  struct Setting {
    /// As on the command line: one for each use of the flag.
    std::vector<std::string> values;
    std::string origin;  ///< Its file, line and key.
  };
  std::map<std::string, Setting, std::less<>> settings;  ///< By the flag's long name.
  std::vector<NameRule> rules;
  /// The first, with its line. The rest is still read, since it may say where to report this.
  std::string error;
};

/// The keys of every command in `usages` are checked. Throws Error if it is not TOML.
Config read_config(const std::string& path, const std::string& command,
                   const std::vector<Usage>& usages);

}  // namespace numcheck::cli
