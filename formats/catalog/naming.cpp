#include "formats/catalog/naming.hpp"

#include <set>
#include <unordered_map>

#include <re2/re2.h>

#include "formats/catalog/positions.hpp"
#include "formats/containers/file_kinds.hpp"
#include "formats/containers/raw.hpp"
#include "formats/names/labels.hpp"
#include "formats/names/roles.hpp"
#include "numcheck/frames.hpp"
#include "src/base/parallel_algorithms.hpp"

namespace numcheck {
namespace {

std::string join(std::string_view outer, std::string_view inner) {
  if (outer.empty() || inner.empty()) return std::string(outer.empty() ? inner : outer);
  return fmt::format("{}/{}", outer, inner);
}

std::string_view stem_of(const DumpFile& file) {
  return file.stem ? *file.stem : strip_known_extension(file.path->relative);
}

/// A folder such as step_2 gives its batch even when it is all of the dump.
LabelledPath labels_of_root(std::string_view root) {
  if (!root.empty()) root.remove_suffix(1);
  const LabelledPath labels = take_labels(base_name(root), "");
  return labels.stem.empty() ? labels : LabelledPath{};
}

std::vector<LabelledPath> read_labels(const std::vector<DumpTensor>& all, const LabelledPath& root,
                                      int threads) {
  std::vector<LabelledPath> names(all.size());
  parallel_quick_steps(all.size(), threads, [&](std::size_t i) {
    const DumpTensor& found = all[i];
    const std::string_view stem = stem_of(*found.file);
    LabelledPath name = found.given.labels ? LabelledPath{std::string(stem), found.key}
                                           : take_labels(stem, found.key);
    if (found.described_by != nullptr && (!name.batch || !name.rank)) {
      const LabelledPath outer = take_labels(found.described_by->path->relative, "");
      name.batch = name.batch ? name.batch : outer.batch;
      name.rank = name.rank ? name.rank : outer.rank;
    }
    name.batch = name.batch ? name.batch : root.batch;
    name.rank = name.rank ? name.rank : root.rank;
    if (found.tensor.batch) name.batch = found.tensor.batch;
    if (found.tensor.rank) name.rank = found.tensor.rank;
    names[i] = std::move(name);
  });
  return names;
}

/// Whether all the tensors that pass `counts` lie in files of one stem.
template <class Test>
bool share_one_stem(const std::vector<DumpTensor>& all, const std::vector<LabelledPath>& names,
                    const Test& counts) {
  const std::string* stem = nullptr;
  for (std::size_t i = 0; i < all.size(); ++i) {
    if (!counts(all[i])) continue;
    if (stem != nullptr && *stem != names[i].stem) return false;
    stem = &names[i].stem;
  }
  return true;
}

/// The folder of the file that describes a tensor, less batch and rank.
std::string scope_of(const DumpTensor& found) {
  std::string_view folder = folder_of(found.described_by->path->relative);
  if (!folder.empty()) folder.remove_suffix(1);
  // msprobe and SGLang name a process's folder by its id, which differs from run to run.
  static const RE2 kProcess(R"((^|/)(proc|TP\d+_PP\d+_Rank\d+_pid)\d+$)");
  std::string scope(folder);
  RE2::Replace(&scope, kProcess, "");
  return take_labels(scope, "").stem;
}

/// Names that several manifests give are told apart by their folders.
void prefix_scopes(std::vector<DumpTensor>& all) {
  std::unordered_map<const DumpFile*, std::string> scopes;
  std::set<std::string> distinct;
  for (const DumpTensor& found : all) {
    if (found.described_by == nullptr || scopes.contains(found.described_by)) continue;
    distinct.insert(scopes[found.described_by] = scope_of(found));
  }
  if (distinct.size() < 2) return;
  for (DumpTensor& found : all) {
    if (found.described_by == nullptr) continue;
    const std::string& scope = scopes[found.described_by];
    if (found.given.name) found.tensor.name = join(scope, found.tensor.name);
    if (found.given.layer) found.tensor.layer = join(scope, found.tensor.layer);
  }
}

void choose_name(DumpTensor& found, std::string from_path) {
  Tensor& tensor = found.tensor;
  if (found.given.name) return;
  // A path such as t17.bin says less than the layer that came with it.
  if (found.given.layer &&
      (tensor.layer.empty() || tensor.role == Role::none || !is_inside(from_path, tensor.layer))) {
    const std::string& role = tensor.name;
    from_path = tensor.layer.empty() || role.empty() ? tensor.layer + role
                                                     : fmt::format("{}.{}", tensor.layer, role);
  }
  tensor.name = std::move(from_path);
}

void assign_roles(std::vector<DumpTensor>& all, int threads) {
  std::vector<std::string_view> names;
  names.reserve(all.size());
  for (const DumpTensor& found : all) {
    const std::string& name = found.tensor.name;
    names.push_back(found.is_raw && !found.given.name ? strip_hints(name) : name);
  }
  const std::vector<LayerAndRole> readings = read_roles(names, threads);
  for (std::size_t i = 0; i < all.size(); ++i) {
    Tensor& tensor = all[i].tensor;
    if (!all[i].given.layer) tensor.layer = names[i].substr(0, readings[i].layer_size);
    tensor.hint_size = static_cast<std::uint8_t>(tensor.name.size() - names[i].size());
    if (!all[i].given.role) tensor.role = readings[i].role;
    if (tensor.name.empty()) tensor.name = "tensor";
  }
}

struct Identity {
  Label batch;
  Label rank;
  std::string_view name;
  std::uint32_t call = 0;

  bool operator==(const Identity&) const = default;
};

struct IdentityHash {
  std::size_t operator()(const Identity& identity) const {
    return std::hash<std::string_view>()(identity.name) +
           static_cast<std::size_t>(identity.batch.value_or(0)) * 1000003 +
           static_cast<std::size_t>(identity.rank.value_or(0)) * 10007 + identity.call;
  }
};

}  // namespace

void assign_names(Dump& dump) {
  std::vector<DumpTensor>& all = dump.found;
  std::vector<LabelledPath> names = read_labels(all, labels_of_root(dump.root), dump.threads);
  take_positions(all, names, dump.threads);
  // A stray file of no known format must not rename all the others.
  const bool one_stem = share_one_stem(all, names, [](const DumpTensor& found) {
    return !found.given.name && (found.file->container != nullptr || !found.tensor.error ||
                                 container_by_extension(found.file->path->path) != nullptr);
  });
  const bool one_shard_set =
      share_one_stem(all, names, [](const DumpTensor& found) { return found.file->is_shard; });
  prefix_scopes(all);
  parallel_quick_steps(all.size(), dump.threads, [&](std::size_t i) {
    const LabelledPath& name = names[i];
    all[i].tensor.batch = name.batch;
    all[i].tensor.rank = name.rank;
    const bool key_alone =
        !name.key.empty() && (one_stem || (one_shard_set && all[i].file->is_shard));
    choose_name(all[i], key_alone ? name.key : join(name.stem, name.key));
  });
  assign_roles(all, dump.threads);
}

void assign_calls(Dump& dump) {
  std::unordered_map<Identity, const DumpTensor*, IdentityHash> owners(dump.found.size());
  std::unordered_map<Identity, std::uint32_t, IdentityHash> current_call;
  for (DumpTensor& found : dump.found) {
    Tensor& tensor = found.tensor;
    if (!found.given.call && (found.listed_at || found.index)) {
      // A layer's next call starts when one of its names comes again. Backward calls count apart.
      std::uint32_t& call = current_call[{tensor.batch, tensor.rank, tensor.layer,
                                          is_gradient(tensor.role) ? 1U : 0U}];
      const auto earlier = owners.find({tensor.batch, tensor.rank, tensor.name, call});
      if (earlier != owners.end() && (found.listed_at || earlier->second->index != found.index))
        ++call;
      tensor.call = call;
    }
    const auto [owner, is_first] =
        owners.try_emplace({tensor.batch, tensor.rank, tensor.name, tensor.call}, &found);
    if (is_first || tensor.error) continue;
    dump.run.errors.push_back(
        {tensor.file->path,
         tensor.name,
         {fmt::format("{} holds a tensor of the same name, batch, rank and call; rename one",
                      owner->second->tensor.file->path),
          Remedy::tell_apart},
         tensor.batch});
  }
}

}  // namespace numcheck
