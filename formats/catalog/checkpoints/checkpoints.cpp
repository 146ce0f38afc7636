#include "formats/catalog/checkpoints/checkpoints.hpp"

#include <set>

#include "formats/catalog/checkpoints/completeness.hpp"
#include "formats/catalog/checkpoints/grouping.hpp"
#include "formats/catalog/checkpoints/parameters.hpp"
#include "formats/containers/zarr/names.hpp"
#include "src/base/text.hpp"

namespace numcheck {
namespace {

using State = Checkpoint::State;

/// By its name, and by those of the folders from the dump's own down.
bool is_named_as_model(const DumpFile& file, std::string_view root) {
  if (file.is_shard) return true;
  const std::string path =
      to_lower(std::string(base_name(root.substr(0, root.rfind('/')))) + file.path->relative);
  return contains(path, "checkpoint") || contains(path, "ckpt") || contains(path, "epoch") ||
         contains(to_lower(base_name(file.path->path)), "model");
}

bool is_dump(const Contents& contents) { return contents.dumped * 4 > contents.tensors; }

/// Whether it holds what only a trainer saves.
bool is_saved_training(const Candidate& candidate) {
  if (candidate.is_orbax) return true;
  return std::ranges::any_of(candidate.files, [&](const SavedFile* file) {
    return file->contents.has_optimizer || file->is_distributed() ||
           (file->name().ends_with(".ckpt") && !file->tensors.empty()) ||
           (file->file->training && candidate.contents.weights > 0);
  });
}

bool is_saved_model(const Candidate& candidate, std::string_view root) {
  const Contents& contents = candidate.contents;
  // A norm layer's buffers outnumber its weights.
  return contents.named_weights > 0 && contents.named_weights * 3 >= contents.weights &&
         std::ranges::any_of(candidate.files, [&](const SavedFile* file) {
           return file->contents.weights > 0 && is_named_as_model(*file->file, root);
         });
}

bool is_unreadable(const Candidate& candidate) {
  return !candidate.is_folder &&
         std::ranges::any_of(candidate.files[0]->tensors,
                             [](const DumpTensor* item) { return item->whole_file; });
}

/// One that is cut short shows what it is only by being named like the others.
std::vector<Candidate> keep_checkpoints(std::vector<Candidate> all) {
  std::set<std::pair<std::string, std::string>> patterns;
  std::set<std::string> series;
  for (const Candidate& each : all) {
    if (!each.is_surely_one) continue;
    patterns.emplace(each.checkpoint.series, without_numbers(each.name()));
    if (!each.is_folder) series.insert(each.checkpoint.series);
  }
  std::erase_if(all, [&](const Candidate& each) {
    return !patterns.contains({each.checkpoint.series, without_numbers(each.name())}) &&
           !(series.contains(each.checkpoint.series) && is_unreadable(each));
  });
  return all;
}

/// Then the other files of its folder were not looked at.
bool is_picked_part(const Candidate& candidate, const std::set<std::string_view>& paths) {
  return (candidate.is_folder || (candidate.contents.weights == 0 && !is_unreadable(candidate))) &&
         std::ranges::any_of(candidate.files,
                             [&](const SavedFile* file) { return paths.contains(file->path()); });
}

Label saved_step(const Candidate& candidate) {
  for (const SavedFile* file : candidate.files) {
    if (file->file->training && file->file->training->global_step)
      return file->file->training->global_step;
  }
  return {};
}

void note_errors(Candidate& candidate, const Run& run) {
  Checkpoint& checkpoint = candidate.checkpoint;
  const auto mark = [&](std::string_view file) {
    const std::string_view name = base_name(file);
    checkpoint.demote(State::unreadable, fmt::format("{} cannot be read in full",
                                                     name == candidate.name() ? "it" : name));
  };
  for (const Diagnostic& error : run.errors) {
    if ((candidate.is_folder && error.file.starts_with(checkpoint.path + "/")) ||
        std::ranges::count(checkpoint.files, error.file) > 0) {
      mark(error.file);
    }
  }
  for (const SavedFile* file : candidate.files) {
    if (std::ranges::any_of(file->tensors,
                            [](auto* item) { return item->tensor.error != nullptr; }))
      mark(file->is_distributed() ? "a .distcp file"
           : candidate.is_orbax   ? "an array"
                                  : file->name());
  }
}

void describe(Candidate& candidate, const Run& run) {
  Checkpoint& checkpoint = candidate.checkpoint;
  const Label saved = saved_step(candidate);
  checkpoint.step = saved ? saved : step_in(candidate.name());
  if (candidate.is_orbax && !checkpoint.step) checkpoint.step = orbax_step(candidate.name());
  checkpoint.tensors = candidate.contents.tensors;
  checkpoint.has_optimizer = candidate.contents.has_optimizer;
  for (const SavedFile* file : candidate.files) {
    checkpoint.files.push_back(file->path());
    if (file->file->training && !file->file->training->doubt.empty())
      checkpoint.demote(State::doubtful, file->file->training->doubt);
  }
  note_errors(candidate, run);
}

std::int64_t time_of(const Candidate& candidate) {
  std::int64_t latest = 0;
  for (const SavedFile* file : candidate.files) latest = std::max(latest, file->file->modified_ns);
  return latest;
}

/// By the best evidence that all the readable ones have. The others, if they lack it, come last.
void put_in_order(std::span<Candidate> series) {
  const auto all = [&](const auto& test) {
    return std::ranges::all_of(series, [&](const Candidate& each) {
      return each.checkpoint.state == State::unreadable || static_cast<bool>(test(each));
    });
  };
  const auto sort_by = [&](const auto& key) { std::ranges::stable_sort(series, {}, key); };
  const auto step = [](const Candidate& each) { return each.checkpoint.step; };
  const auto epoch = [](const Candidate& each) { return epoch_in(each.name()); };
  const std::string pattern = without_numbers(series.front().name());
  std::ranges::sort(series, [](const Candidate& a, const Candidate& b) {
    return natural_compare(a.name(), b.name()) < 0;
  });
  // A step in a name may start again in each epoch.
  if (!all(saved_step) && all(epoch)) {
    return sort_by([&](const Candidate& each) {
      return std::pair(epoch(each).value_or(INT64_MAX), step(each));
    });
  }
  if (all(step))
    return sort_by([&](const Candidate& each) { return step(each).value_or(INT64_MAX); });
  const auto is_numbered_alike = [&](const Candidate& each) {
    return without_numbers(each.name()) == pattern && std::ranges::count(pattern, '#') == 1;
  };
  if (series.size() == 1 || std::ranges::all_of(series, is_numbered_alike)) return;
  sort_by(time_of);
  for (Candidate& each : series) each.checkpoint.order_guessed = true;
}

}  // namespace

void find_checkpoints(Dump& dump, const std::vector<std::string>& paths) {
  // Weights alone are a checkpoint only where no activations or gradients go with them.
  const bool may_be_models = std::ranges::none_of(dump.tensors, is_dumped);
  const bool may_hold_any = std::ranges::any_of(dump.files, [&](const DumpFile& file) {
    return file.training || is_unfinished(file.path->path) ||
           file.path->path.ends_with(".distcp") ||
           (may_be_models && is_named_as_model(file, dump.root));
  });
  if (!may_hold_any) return;
  const std::vector<SavedFile> files = survey_files(dump);
  std::vector<Candidate> all = group_files(files);
  std::erase_if(all, [](const Candidate& each) { return is_dump(each.contents); });
  for (Candidate& each : all) {
    const bool is_training = is_saved_training(each);
    if (!is_training && !(may_be_models && is_saved_model(each, dump.root))) continue;
    each.is_surely_one = is_training || step_in(each.name()) || epoch_in(each.name());
    for (const SavedFile* file : each.files) {
      for (DumpTensor* item : file->tensors) item->tensor.in_checkpoint = true;
    }
    name_parameters(each, dump.run);
  }
  all = keep_checkpoints(std::move(all));
  const std::set<std::string_view> given(paths.begin(), paths.end());
  std::erase_if(all, [&](const Candidate& each) { return is_picked_part(each, given); });

  std::map<std::string, std::vector<Candidate>> by_series;
  for (Candidate& each : all) {
    describe(each, dump.run);
    std::vector<Candidate>& series = by_series[each.checkpoint.series];
    series.push_back(std::move(each));
  }
  for (auto& [folder, series] : by_series) {
    put_in_order(series);
    check_completeness(series);
    for (Candidate& each : series) dump.run.checkpoints.push_back(std::move(each.checkpoint));
  }
}

}  // namespace numcheck
