#include "src/diff/align/map_text.hpp"

#include <sstream>

#include <fmt/ranges.h>
#include <toml++/toml.h>

#include "numcheck/error.hpp"
#include "numcheck/mapping.hpp"
#include "src/base/text.hpp"

namespace numcheck {
namespace {

std::string quoted(const std::string& text) {
  if (valid_utf8_prefix(text) != text.size())
    throw Error("'{}' is not UTF-8, which a map file must be; rename that tensor", text);
  std::ostringstream stream;
  stream << toml::value<std::string>(text);
  return stream.str();
}

std::vector<std::string> keys_of(const MapRule& rule) {
  std::vector<std::string> keys = {"new = " + quoted(rule.regex)};
  const auto add = [&](std::string_view key, const auto& value) {
    keys.push_back(fmt::format("{} = {}", key, value));
  };
  if (rule.ref_name) add("ref", quoted(*rule.ref_name));
  if (rule.call) add("call", *rule.call);
  if (rule.ref_call) add("ref_call", *rule.ref_call);
  if (rule.skip) add("skip", true);
  if (rule.sharding.kind == Sharding::Kind::concat) {
    add("shard", int{rule.sharding.axis});
    add("shard_parts", int{rule.sharding.parts});
  } else if (rule.sharding.kind != Sharding::Kind::unknown) {
    add("shard", quoted(std::string(name_of(rule.sharding.kind))));
  }
  if (rule.join) add("join", *rule.join);
  if (std::string form = to_string(rule.form, "\n"); !form.empty()) keys.push_back(std::move(form));
  if (rule.scale != 1) add("scale", fmt::format("{:#}", rule.scale));
  if (rule.tolerance) {
    add("rtol", fmt::format("{:#}", rule.tolerance->rtol));
    add("atol", fmt::format("{:#}", rule.tolerance->atol));
  }
  return keys;
}

}  // namespace

std::string to_string(const Rearrangement& form, std::string_view separator) {
  std::vector<std::string> keys;
  const auto add = [&](bool is_set, std::string_view key, const auto& value) {
    if (is_set) keys.push_back(fmt::format("{} = {}", key, value));
  };
  add(!form.reshape.empty(), "reshape", form.reshape);
  add(!form.permute.empty(), "permute", form.permute);
  add(!form.slice.empty(), "slice", '"' + to_string(form.slice) + '"');
  add(!form.ref_slice.empty(), "ref_slice", '"' + to_string(form.ref_slice) + '"');
  add(form.any_shape, "any_shape", true);
  add(form.interleave != 0, "interleave", form.interleave);
  add(form.ref_interleave != 0, "ref_interleave", form.ref_interleave);
  add(form.interleave_axis != 0, "interleave_axis", form.interleave_axis);
  return fmt::to_string(fmt::join(keys, separator));
}

std::string to_map_file(const Mapping& mapping) {
  std::string text = fmt::format("{}\n", kMapFileTitle);
  if (mapping.partial) text += "partial = true\n";
  if (mapping.joins_steps) text += "join = true\n";
  for (const Rename& rename : mapping.renames) {
    text += fmt::format("\n[[rename]]\nfrom = {}\nto = {}\n", quoted(rename.regex),
                        quoted(rename.replacement));
  }
  for (const MapRule& rule : mapping.rules)
    text += fmt::format("\n[[map]]\n{}\n", fmt::join(keys_of(rule), "\n"));
  return text;
}

}  // namespace numcheck
