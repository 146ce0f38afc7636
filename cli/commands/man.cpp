// The man page, made from the same descriptions as the parser and --help.

#include <algorithm>

#include <fmt/ranges.h>

#include "cli/commands/commands.hpp"
#include "cli/render/output.hpp"
#include "src/base/text.hpp"

namespace numcheck::cli {
namespace {

constexpr std::string_view kStart =
    R"(.\" Made by numcheck man. To change it, edit cli/commands and run ./dev man.
.TH NUMCHECK 1 "" "numcheck" "User Commands"
.SH NAME
numcheck \- find the first NaN or Inf, and the first divergent layer, in tensor dumps
)";

constexpr std::string_view kDescription = R"(.SH DESCRIPTION
A
.I PATH
is a file, or a folder that is searched recursively.
Several are read as parts of their common parent.
Files in torch.save, .npy, .npz, HDF5, safetensors, GGUF, pickle and Paddle format are recognised
by content, and nothing in them is executed.
So are PyTorch's distributed checkpoints, the dumps of SGLang, msprobe, Polygraphy, QNN and
transformers' model addition debugger, and the logs of Paddle and DebugUnderflowOverflow.
Raw files take their type from a manifest, their name or
.BR \-\-dtype .
Inputs are never written.
.PP
A tensor's name comes from its path and key.
Parts such as step_10 and rank1 give its batch and rank, a leading number as in 0007_fc1 its
position, and an ending such as .input, .output, .weight or .grad its role in its layer.
A
.I frame
is one call of one layer.
)";

constexpr std::string_view kEnd = R"(.SH OTHER FLAGS
.TP
\fB\-h, \-\-help\fR
Print the commands, or a command's flags.
.TP
\fB\-V, \-\-version\fR
Print the version, and the formats, back ends and instruction sets that are built in.
.SH EXIT STATUS
.TP
.B 0
Nothing wrong.
.TP
.B 1
Findings.
.TP
.B 2
Trouble: bad usage, something unreadable, or nothing to read.
The report still covers all that could be read.
.SH ENVIRONMENT
Besides the variables that stand in for flags,
.B NO_COLOR
turns automatic colour off, and
.B HDF5_PLUGIN_PATH
says where further HDF5 filters are.
.SH EXAMPLES
.EX
numcheck scan dump
numcheck scan dump/step_* \-\-fits f16 \-\-json \-o report.json
numcheck scan dump \-\-allow \(aq*.scores:\-inf\(aq
numcheck diff torch_dump port_dump \-\-map \(aq^model\e.=\(aq
.EE
)";

std::string roff(std::string_view text) {
  std::string escaped;
  for (const char c : text) {
    // A line that starts with a dot is a request.
    if (c == '.' && (escaped.empty() || escaped.back() == '\n')) escaped += "\\&";
    escaped += c == '-' ? "\\-" : c == '\\' ? "\\e" : c == '\'' ? "\\(aq" : std::string(1, c);
  }
  return escaped;
}

void write_synopsis(Output& out, const std::vector<Usage>& usages) {
  out.write(".SH SYNOPSIS\n");
  for (const Usage& usage : usages) {
    out.print("\\fBnumcheck {}\\fR{}", usage.name, usage.groups.empty() ? "" : " [\\fIFLAGS\\fR]");
    for (const Operand& operand : usage.operands) {
      const std::string name =
          fmt::format("\\fI{}\\fR{}", operand.name, operand.repeats ? "..." : "");
      out.print(" {}", operand.optional ? "[" + name + "]" : name);
    }
    out.write(&usage == &usages.back() ? "\n" : "\n.br\n");
  }
}

void write_commands(Output& out, const std::vector<Usage>& usages) {
  out.write(".SH COMMANDS\n");
  for (const Usage& usage : usages) {
    out.print(".TP\n.B {}\n{}.\n", usage.name, roff(usage.summary));
    if (!usage.details.empty()) out.print("{}\n", roff(usage.details));
  }
}

/// The flags under one title, each once, with the commands that take it.
struct Section {
  std::string title;
  std::vector<std::string_view> commands;
  std::vector<std::pair<const Flag*, std::vector<std::string_view>>> flags;

  void add(const FlagGroup& group, std::string_view command) {
    commands.push_back(command);
    for (const Flag& flag : group.flags) {
      auto known = std::ranges::find(flags, flag.names,
                                     [](const auto& entry) { return entry.first->names; });
      if (known == flags.end()) known = flags.insert(known, {&flag, {}});
      known->second.push_back(command);
    }
  }
};

/// Those of a single command come first.
std::vector<Section> sections_of(const std::vector<Usage>& usages) {
  std::vector<Section> sections;
  for (const Usage& usage : usages) {
    for (const FlagGroup& group : usage.groups) {
      auto section = std::ranges::find(sections, group.title, &Section::title);
      if (section == sections.end()) section = sections.insert(section, {group.title});
      section->add(group, usage.name);
    }
  }
  std::stable_partition(sections.begin(), sections.end(),
                        [](const Section& section) { return section.commands.size() == 1; });
  return sections;
}

void write_section(Output& out, const Section& section) {
  out.print(".SS {} ({})\n", section.title, fmt::join(section.commands, ", "));
  for (const auto& [flag, commands] : section.flags) {
    out.print(".TP\n\\fB{}\\fR", roff(fmt::format("{}", fmt::join(split(flag->names, ','), ", "))));
    if (!flag->value.empty()) out.print(" \\fI{}\\fR", roff(flag->value));
    out.print("\n{}.{}\n", roff(flag->summary()), roff(flag->help.substr(flag->summary().size())));
    if (commands != section.commands) out.print("Only for {}.\n", fmt::join(commands, " and "));
    if (!flag->variable.empty()) out.print("Without it, \\fB{}\\fR is read.\n", flag->variable);
  }
}

class ManCommand final : public Command {
 public:
  explicit ManCommand(const Commands& commands) : commands_(commands) {}

  Usage usage() override {
    return {"man", "Print the man page", {}, {}, "Example:\n  numcheck man | man -l -"};
  }

  Status run(const std::vector<std::string>& /*operands*/) override {
    const std::vector<Usage> usages = usages_of(commands_);
    Output out;
    out.write(kStart);
    write_synopsis(out, usages);
    out.write(kDescription);
    write_commands(out, usages);
    out.write(".SH FLAGS\n");
    for (const Section& section : sections_of(usages)) write_section(out, section);
    out.write(kEnd);
    out.commit();
    return Status::ok;
  }

 private:
  const Commands& commands_;
};

}  // namespace

std::unique_ptr<Command> make_man_command(const Commands& commands) {
  return std::make_unique<ManCommand>(commands);
}

}  // namespace numcheck::cli
