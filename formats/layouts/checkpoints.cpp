// The folders of PyTorch's distributed checkpoints and of Hugging Face's Trainer.

#include <set>

#include "formats/containers/file_kinds.hpp"
#include "formats/layouts/conventions.hpp"
#include "src/base/text.hpp"

namespace numcheck {
namespace {

void read_distributed(Dump& dump) {
  std::set<std::string_view> described;
  for (DumpFile& file : dump.files) {
    const std::string_view folder = folder_of(file.path->relative);
    if (!file.path->path.ends_with(".metadata") || file.container != &kPickle) continue;
    described.insert(folder);
    file.stem = folder.substr(0, folder.rfind('/'));
  }
  for (DumpFile& file : dump.files) {
    if (file.container != &kCheckpointPart) continue;
    file.claimed = true;
    if (!described.contains(folder_of(file.path->relative))) {
      dump.add_error(
          file,
          "it is part of a distributed checkpoint, and needs the whole .metadata file beside it; "
          "give the checkpoint's folder, and copy its hidden files too");
    }
  }
}

bool is_in_trainer_folder(std::string_view path) {
  std::string_view folder = folder_of(path);
  folder = base_name(folder.substr(0, folder.rfind('/')));
  return folder.starts_with("checkpoint-") && parse_natural(folder.substr(folder.find('-') + 1));
}

void read_trainer(Dump& dump) {
  std::set<const DumpFile*> random_states;
  for (DumpFile& file : dump.files) {
    if (!is_in_trainer_folder(file.path->path)) continue;
    const std::string_view name = strip_known_extension(base_name(file.path->path));
    // The weights keep the model's own names, as they do when they are sharded.
    if (name == "model" || name == "pytorch_model" || name == "adapter_model") file.is_shard = true;
    if (name.starts_with("rng_state") && file.error.empty()) {
      random_states.insert(&file);
      file.claimed = true;
      dump.run.skipped.push_back(
          {.file = file.path->path, .reason = "the state of the random generators"});
    }
  }
  std::erase_if(dump.tensors,
                [&](const DumpTensor& item) { return random_states.contains(item.file); });
}

}  // namespace

void read_checkpoints(Dump& dump, const RawOptions& /*raw*/) {
  read_distributed(dump);
  read_trainer(dump);
}

}  // namespace numcheck
