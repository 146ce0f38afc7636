// The only file that knows CLI11, which is slow to compile.

#include <algorithm>
#include <cstdlib>
#include <list>

#include <fmt/format.h>
#include <CLI/CLI.hpp>

#include "cli/command.hpp"
#include "cli/mpi.hpp"
#include "cli/output.hpp"
#include "cli/version.hpp"
#include "numcheck/error.hpp"
#include "numcheck/parallel.hpp"
#include "numcheck/text.hpp"

namespace numcheck::cli {
namespace {

/// A command and its part of the parser.
struct Bound {
  Command* command;
  Usage usage;
  CLI::App* app = nullptr;
  std::vector<std::pair<const Flag*, CLI::Option*>> flags;
  std::vector<CLI::Option*> operands;

  void bind_to(CLI::App& root) {
    app = root.add_subcommand(usage.name, usage.summary);
    app->footer(usage.examples);
    for (const Operand& operand : usage.operands) {
      CLI::Option* option = app->add_option(operand.name, operand.help)->type_name("");
      if (operand.repeats) option->expected(1, -1)->allow_extra_args();
      operands.push_back(option->required(!operand.optional));
    }
    for (const FlagGroup& group : usage.groups) {
      for (const Flag& flag : group.flags) {
        const std::string help =
            flag.variable.empty() ? flag.help : fmt::format("{} [${}]", flag.help, flag.variable);
        CLI::Option* option = flag.value.empty()
                                  ? app->add_flag(flag.names, help)->disable_flag_override()
                                  : app->add_option(flag.names, help)->type_name(flag.value);
        option->group(group.title)->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
        flags.emplace_back(&flag, option);
      }
    }
  }

  [[nodiscard]] std::vector<std::string> operand_values() const {
    std::vector<std::string> values;
    for (const CLI::Option* option : operands) {
      values.insert(values.end(), option->results().begin(), option->results().end());
    }
    return values;
  }

  /// Sets every flag that can be set, so that a report of the first mistake goes where it should.
  [[nodiscard]] std::string set_flags() const {
    std::string mistake;
    for (const auto& [flag, option] : flags) {
      std::vector<std::string> values = option->results();
      const char* inherited =
          flag->variable.empty() ? nullptr : std::getenv(flag->variable.c_str());
      const bool from_environment = values.empty() && inherited != nullptr && *inherited != '\0';
      if (from_environment) values.emplace_back(inherited);
      try {
        for (const std::string& value : values) flag->set(value);
      } catch (const Error& failure) {
        if (!mistake.empty()) continue;
        mistake = fmt::format("{}: {}", from_environment ? flag->variable : option->get_name(),
                              failure.what());
      }
    }
    return mistake;
  }
};

/// In the reverse order that CLI11 takes. A bare --color must not swallow the path after it.
std::vector<std::string> arguments_to_parse(int argc, char** argv) {
  std::vector<std::string> arguments(argv + 1, argv + argc);
  for (std::size_t i = 0; i < arguments.size() && arguments[i] != "--"; ++i) {
    const std::string next = i + 1 < arguments.size() ? arguments[i + 1] : "";
    if (arguments[i] == "--color" && next != "auto" && next != "always" && next != "never") {
      arguments[i] = "--color=always";
    }
  }
  std::ranges::reverse(arguments);
  return arguments;
}

Status print(const std::string& text) {
  Output out;
  out.write(text);
  out.commit();
  return Status::ok;
}

Status run(const Bound& bound, std::string mistake) {
  const std::string flag_mistake = bound.set_flags();
  if (mistake.empty()) mistake = flag_mistake;
  bool can_report = true;
  try {
    if (mistake.empty()) return bound.command->run(bound.operand_values());
  } catch (const WriteError& failure) {
    mistake = failure.what();
    can_report = false;
  } catch (const std::exception& failure) {
    mistake = explain(failure);
  }
  if (Cluster* cluster = own_cluster()) cluster->give_up(mistake);
  if (!speaks()) return Status::trouble;
  complain(mistake);
  if (can_report) bound.command->report_failure(mistake, bound.operand_values());
  return Status::trouble;
}

}  // namespace

Status dispatch(const std::vector<std::unique_ptr<Command>>& commands, int argc, char** argv) {
  CLI::App root("Finds the first NaN or Inf, and the first divergent layer, in tensor dumps.",
                "numcheck");
  root.require_subcommand(0, 1);
  root.get_formatter()->column_width(32);
  root.footer(
      "Exit status: 0 nothing wrong, 1 findings, 2 trouble.\n"
      "numcheck COMMAND --help lists a command's flags.");
  const CLI::Option* version =
      root.add_flag("-V,--version")->description("Print the version, formats and back ends");
  std::list<Bound> all;
  for (const auto& command : commands) {
    all.emplace_back(Bound{command.get(), command->usage()}).bind_to(root);
  }
  std::string mistake;
  try {
    root.parse(arguments_to_parse(argc, argv));
  } catch (const CLI::CallForHelp&) {
    return print(root.help());
  } catch (const CLI::ParseError& failure) {
    mistake = failure.what();
  }
  for (const Bound& bound : all) {
    if (!bound.app->parsed()) continue;
    return run(bound, mistake.empty()
                          ? ""
                          : fmt::format("{}; see numcheck {} --help", mistake, bound.usage.name));
  }
  if (mistake.empty() && version->count() > 0) return print(describe_version());
  complain(fmt::format("{}; see numcheck --help",
                       mistake.empty() ? "give a command, such as scan" : mistake));
  return Status::trouble;
}

}  // namespace numcheck::cli
