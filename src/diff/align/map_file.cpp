#include <algorithm>
#include <cmath>

#include <toml++/toml.h>

#include "numcheck/error.hpp"
#include "numcheck/mapping.hpp"
#include "src/base/text.hpp"
#include "src/base/text_file.hpp"

namespace numcheck {
namespace {

std::string to_text(const toml::node& node) {
  if (!node.is_string()) throw Error("it takes text in quotes");
  return node.as_string()->get();
}

double to_number(const toml::node& node, bool may_be_negative) {
  const std::optional<double> number = node.is_number() ? node.value<double>() : std::nullopt;
  if (!number || !std::isfinite(*number) || (may_be_negative ? *number == 0 : *number < 0)) {
    throw Error("it takes a number, {}", may_be_negative ? "not 0" : "0 or more");
  }
  return *number;
}

AxisOrder to_permutation(const toml::node& node) {
  AxisOrder axes;
  if (const toml::array* items = node.as_array()) {
    for (const toml::node& item : *items)
      axes.push_back(static_cast<std::size_t>(item.value_exact<std::int64_t>().value_or(-1)));
  }
  if (axes.empty() || !std::ranges::is_permutation(axes, c_order(axes.size()))) {
    throw Error("it takes each axis once, as in [0, 3, 1, 2]");
  }
  return axes;
}

void set_key(MapRule& rule, std::string_view key, const toml::node& value) {
  if (key == "new") {
    rule.regex = to_text(value);
  } else if (key == "ref") {
    rule.ref_name = to_text(value);
  } else if (key == "permute") {
    rule.permute = to_permutation(value);
  } else if (key == "slice" || key == "ref_slice") {
    (key == "slice" ? rule.slice : rule.ref_slice) = parse_slice(to_text(value));
  } else if (key == "shard") {
    const auto axis = value.value_exact<std::int64_t>();
    const Sharding given =
        parse_sharding(axis ? std::to_string(*axis) : value.value_or(std::string()));
    rule.sharding = {given.kind, given.axis, rule.sharding.parts};
  } else if (key == "shard_parts") {
    const std::int64_t parts = value.value_exact<std::int64_t>().value_or(0);
    if (parts < 1 || parts > 255) throw Error("it takes a whole number from 1 to 255");
    rule.sharding.parts = static_cast<std::uint8_t>(parts);
  } else if (key == "scale") {
    rule.scale = to_number(value, true);
  } else if (key == "rtol" || key == "atol") {
    if (!rule.tolerance) rule.tolerance.emplace();
    (key == "rtol" ? rule.tolerance->rtol : rule.tolerance->atol) = to_number(value, false);
  } else {
    throw Error(
        "it is not one of new, ref, shard, shard_parts, permute, slice, ref_slice, scale, rtol and "
        "atol");
  }
}

template <class Work>
void at_line(std::size_t line, std::string_view subject, const Work& work) {
  try {
    work();
  } catch (const Error& failure) {
    throw Error("line {}: {}{}{}", line, subject, subject.empty() ? "" : ": ", failure.what());
  }
}

MapRule read_rule(const toml::table& table, const std::string& path) {
  const std::size_t line = table.source().begin.line;
  MapRule rule{.origin = fmt::format("{}, line {}", path, line)};
  for (const auto& entry : table) {
    at_line(entry.second.source().begin.line, entry.first.str(),
            [&] { set_key(rule, entry.first.str(), entry.second); });
  }
  at_line(line, "", [&] {
    if (rule.regex.empty()) throw Error("the rule needs new = 'REGEX'");
    if (rule.sharding.parts > 1 && rule.sharding.kind != Sharding::Kind::concat)
      throw Error("shard_parts needs shard = AXIS");
    check_regex(rule.regex, rule.ref_name.value_or(""));
  });
  return rule;
}

void read_rules(const std::string& text, const std::string& path, Mapping& mapping) {
  require_shallow_keys(text);
  toml::table root;
  try {
    root = toml::parse(text);
  } catch (const toml::parse_error& failure) {
    throw Error("line {}: {}; put regular expressions in single quotes",
                failure.source().begin.line, failure.description());
  }
  for (const auto& [key, value] : root) {
    if (key != "map" || !value.is_array_of_tables()) {
      throw Error("line {}: every key must follow a line [[map]]", value.source().begin.line);
    }
    for (const toml::node& rule : *value.as_array())
      mapping.rules.push_back(read_rule(*rule.as_table(), path));
  }
}

}  // namespace

void read_map_file(const std::string& path, Mapping& mapping) {
  try {
    const std::string text = read_text_file(path);
    const std::vector<std::string_view> lines = split(text, '\n');
    const auto is_heading = [](std::string_view line) {
      return trim(line).starts_with("[[") && !trim(line).starts_with("[[:");
    };
    if (path.ends_with(".toml") || std::ranges::any_of(lines, is_heading))
      return read_rules(text, path, mapping);
    for (std::size_t i = 0; i < lines.size(); ++i) {
      if (trim(lines[i]).empty() || trim(lines[i]).starts_with('#')) continue;
      at_line(i + 1, "", [&] {
        const Rename spaced = parse_rename(trim(lines[i]));
        mapping.renames.push_back(
            {std::string(trim(spaced.regex)), std::string(trim(spaced.replacement))});
      });
    }
  } catch (const Error& failure) {
    throw Error("{}: {}", path, failure.what());
  }
}

}  // namespace numcheck
