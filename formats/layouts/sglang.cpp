#include <map>

#include <re2/re2.h>

#include "formats/containers/file_kinds.hpp"
#include "formats/layouts/conventions.hpp"
#include "formats/names/roles.hpp"
#include "src/base/text.hpp"

namespace numcheck {
namespace {

using Tags = std::map<std::string_view, std::string_view>;

/// "step=0___rank=1___name=x". A name may itself end in an underscore.
Tags parse_tags(std::string_view stem) {
  Tags tags;
  while (contains(stem, "=")) {
    std::size_t end = stem.find("___");
    while (end != std::string_view::npos && stem.substr(end + 3).starts_with('_')) ++end;
    const std::string_view pair = stem.substr(0, end);
    tags[pair.substr(0, pair.find('='))] = pair.substr(pair.find('=') + 1);
    stem = end == std::string_view::npos ? "" : stem.substr(end + 3);
  }
  return tags;
}

bool take_prefix(std::string& name, std::string_view prefix) {
  if (!name.starts_with(prefix)) return false;
  name.erase(0, prefix.size());
  return true;
}

void name_dumped(Tags tags, DumpTensor& found) {
  const auto take = [&](std::string_view tag) {
    return tags.contains(tag) ? tags.extract(tag).mapped() : "";
  };
  Tensor& tensor = found.tensor;
  tensor.batch = parse_natural(take(tags.contains("step") ? "step" : "forward_pass_id"));
  tensor.rank = parse_natural(take("rank"));
  found.index = parse_natural(take("dump_index"));
  found.stage = parse_natural(take("pp_rank")).value_or(0);
  std::string name(take("name"));
  const bool is_grad = take_prefix(name, "grad__");
  const bool is_parameter = take_prefix(name, "param__");
  const bool from_hook = take_prefix(name, "non_intrusive__");
  if (from_hook) {
    static const RE2 kNumbered(R"((^|\.)inputs\.(\d+))");
    static const RE2 kKeyed(R"((^|\.)inputs\.)");
    if (!RE2::Replace(&name, kNumbered, "\\1input[\\2]")) RE2::Replace(&name, kKeyed, "\\1input.");
  }
  const std::string_view layer_id = take("layer_id");
  std::string prefix =
      layer_id.empty() || from_hook || is_parameter ? "" : fmt::format("layers.{}.", layer_id);
  for (const auto& [tag, value] : tags) {
    if (tag != "recompute_status" && !tag.ends_with("_rank"))
      prefix += fmt::format("{}={}/", tag, value);
  }
  name.insert(0, prefix);
  const LayerAndRole reading = read_roles({name}).front();
  tensor.layer = name.substr(0, reading.layer_size);
  tensor.role = is_parameter ? Role::weight : reading.role;
  if (is_grad) {
    tensor.role = is_parameter                  ? Role::grad
                  : reading.role == Role::input ? Role::grad_input
                                                : Role::grad_output;
    name += ".grad";
  }
  std::string key = found.key;
  if (!take_prefix(key, "value") && !key.empty()) key.insert(0, ".");
  tensor.name = name + key;
  found.given = {.name = true, .layer = true, .role = true, .labels = true};
  found.described_by = found.file;
}

/// The hook saves each module's output, or a list of them, and then the model's inputs.
void name_hooked(DumpTensor& found) {
  const bool is_input = contains(found.key, ".forward_batch_info.");
  const std::size_t end = is_input        ? found.key.find(".forward_batch_info.")
                          : found.in_list ? found.key.rfind('.')
                                          : found.key.size();
  found.tensor.name = found.key;
  found.tensor.layer = found.key.substr(0, end);
  found.tensor.role = is_input ? Role::input : Role::output;
  found.position = is_input ? 0 : found.position + 1;
  found.given = {.name = true, .layer = true, .role = true};
  found.described_by = found.file;
}

}  // namespace

void read_sglang(Dump& dump, const RawOptions& /*raw*/) {
  for (DumpTensor& found : dump.found) {
    const std::string& path = found.file->path->path;
    if (found.given.name || found.listed_at || !path.ends_with(".pt")) continue;
    const std::string_view stem = strip_known_extension(base_name(path));
    if (contains(stem, "dump_index=") && contains(stem, "name=")) {
      name_dumped(parse_tags(stem), found);
    } else if (stem.starts_with("Pass") && !found.whole_file) {
      static const RE2 kHookPath(R"((?:^|/)TP\d+_PP(\d+)_Rank(\d+)_pid\d+/Pass\d+\.pt$)");
      std::int64_t rank = 0;
      if (!RE2::PartialMatch(path, kHookPath, &found.stage, &rank)) continue;
      found.tensor.rank = rank;
      name_hooked(found);
    }
  }
}

}  // namespace numcheck
