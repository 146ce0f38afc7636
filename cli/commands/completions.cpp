// Completion scripts, made from the same descriptions as the parser and --help.

#include <array>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "cli/commands/commands.hpp"
#include "cli/flags/values.hpp"
#include "cli/render/output.hpp"
#include "src/base/text.hpp"

namespace numcheck::cli {
namespace {

std::vector<Flag> flags_of(const Usage& usage) {
  std::vector<Flag> flags = {{"-h,--help", "", "Print the flags"}};
  for (const FlagGroup& group : usage.groups) {
    flags.insert(flags.end(), group.flags.begin(), group.flags.end());
  }
  return flags;
}

std::vector<std::string_view> choices_of(const Usage& usage) {
  return usage.operands.empty() ? std::vector<std::string_view>() : usage.operands[0].choices;
}

/// For the inside of single quotes, with a backslash before each of `special`.
std::string escaped(std::string_view text, std::string_view special) {
  std::string result;
  for (const char c : text) {
    if (contains(special, {&c, 1})) result += '\\';
    result += c == '\'' ? "'\\''" : std::string(1, c);
  }
  return result;
}

void write_bash(Output& out, const std::vector<Usage>& usages) {
  out.write(
      "_numcheck() {\n"
      "  local word=${COMP_WORDS[COMP_CWORD]} flag=${COMP_WORDS[COMP_CWORD - 1]} words=\n"
      "  [[ $word == = ]] && word=\n"
      "  [[ $flag == = ]] && flag=${COMP_WORDS[COMP_CWORD - 2]}\n"
      "  case ${COMP_WORDS[1]}:$flag:$word in\n"
      "    *:\"${COMP_WORDS[0]}\":*) words='--help --version");
  for (const Usage& usage : usages) out.print(" {}", usage.name);
  out.write("' ;;\n");
  for (const Usage& usage : usages) {
    std::vector<std::string> names;
    for (const Flag& flag : flags_of(usage)) {
      for (const std::string_view name : split(flag.names, ',')) {
        names.emplace_back(name);
        if (flag.choices.empty()) continue;
        out.print("    {}:{}:*) words='{}' ;;\n", usage.name, name, fmt::join(flag.choices, " "));
      }
    }
    out.print("    {}:*:-*) words='{}' ;;\n", usage.name, fmt::join(names, " "));
    out.print("    {}:*) words='{}' ;;\n", usage.name, fmt::join(choices_of(usage), " "));
  }
  out.write(
      "  esac\n"
      "  mapfile -t COMPREPLY < <(compgen -W \"$words\" -- \"$word\")\n"
      "}\n"
      "complete -o default -F _numcheck numcheck\n");
}

void write_zsh(Output& out, const std::vector<Usage>& usages) {
  out.write("#compdef numcheck\n\nif ((CURRENT == 2)); then\n  local commands=(\n");
  for (const Usage& usage : usages) {
    out.print("    '{}:{}'\n", usage.name, escaped(usage.summary, ""));
  }
  out.write(
      "  )\n  _describe command commands\n  return\nfi\n"
      "shift words\n((CURRENT--))\ncase $words[1] in\n");
  const auto action = [](const std::vector<std::string_view>& choices, bool is_path) {
    return !choices.empty() ? fmt::format("({})", fmt::join(choices, " "))
           : is_path        ? "_files"
                            : " ";
  };
  for (const Usage& usage : usages) {
    out.print("  {})\n    _arguments \\\n", usage.name);
    for (const Flag& flag : flags_of(usage)) {
      for (const std::string_view name : split(flag.names, ',')) {
        const bool joins = !flag.value.empty() && name.starts_with("--");
        out.print("      '*{}{}[{}]", name, joins ? "=" : "", escaped(flag.summary(), "[]\\"));
        if (!flag.value.empty()) {
          out.print(":{}:{}", escaped(flag.value, ":"), action(flag.choices, flag.takes_path()));
        }
        out.write("' \\\n");
      }
    }
    out.print("      '*: :{}'\n    ;;\n", action(choices_of(usage), true));
  }
  out.write("esac\n");
}

void write_fish(Output& out, const std::vector<Usage>& usages) {
  for (const Usage& usage : usages) {
    out.print("complete -c numcheck -n __fish_use_subcommand -f -a {} -d '{}'\n", usage.name,
              escaped(usage.summary, "\\"));
    const std::string start =
        fmt::format("complete -c numcheck -n '__fish_seen_subcommand_from {}'", usage.name);
    if (const auto choices = choices_of(usage); !choices.empty()) {
      out.print("{} -f -a '{}'\n", start, fmt::join(choices, " "));
    }
    for (const Flag& flag : flags_of(usage)) {
      out.write(start);
      for (const std::string_view name : split(flag.names, ',')) {
        out.print(" {} {}", name.starts_with("--") ? "-l" : "-s",
                  name.substr(name.find_first_not_of('-')));
      }
      if (!flag.value.empty()) out.write(flag.takes_path() ? " -r" : " -x");
      if (!flag.choices.empty()) out.print(" -a '{}'", fmt::join(flag.choices, " "));
      out.print(" -d '{}'\n", escaped(flag.summary(), "\\"));
    }
  }
}

class CompletionsCommand final : public Command {
 public:
  explicit CompletionsCommand(const Commands& commands) : commands_(commands) {}

  Usage usage() override {
    return {"completions",
            "Print a shell's completion script",
            {{.name = "SHELL", .help = "bash, zsh or fish", .choices = shells_}},
            {},
            "Example:\n  source <(numcheck completions bash)"};
  }

  Status run(const std::vector<std::string>& operands) override {
    Output out;
    std::array{write_bash, write_zsh, write_fish}[to_choice(operands[0], shells_)](
        out, usages_of(commands_));
    out.commit();
    return Status::ok;
  }

 private:
  const Commands& commands_;
  std::vector<std::string_view> shells_ = {"bash", "zsh", "fish"};
};

}  // namespace

std::unique_ptr<Command> make_completions_command(const Commands& commands) {
  return std::make_unique<CompletionsCommand>(commands);
}

}  // namespace numcheck::cli
