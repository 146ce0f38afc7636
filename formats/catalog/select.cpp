#include "formats/catalog/select.hpp"

#include <algorithm>
#include <set>
#include <tuple>

namespace numcheck {
namespace {

bool any_matches(const std::vector<std::string>& globs, const std::string& name,
                 const FilePath& file) {
  return std::ranges::any_of(globs, [&](const std::string& glob) {
    return (!name.empty() && glob_matches(glob, name)) || glob_matches(glob, file);
  });
}

bool is_wanted(const DumpTensor& found, const Selection& selection) {
  const Tensor& tensor = found.tensor;
  const bool spared = selection.globs_spare_tensors && !found.whole_file;
  const auto admits = [&](const NumberSet& numbers, Label label) {
    return numbers.empty() || numbers.contains(label) || (found.whole_file && !label);
  };
  const bool rankless = selection.globs_spare_tensors && !tensor.rank;
  if (!admits(selection.batches, tensor.batch) ||
      !(rankless || admits(selection.ranks, tensor.rank)) ||
      (!spared &&
       any_matches(selection.exclude, found.whole_file ? "" : tensor.name, *tensor.file))) {
    return false;
  }
  return spared || selection.include.empty() || found.whole_file ||
         any_matches(selection.include, tensor.name, *tensor.file);
}

/// Nothing may be concluded from the absence of what the filters drop.
void mark_gaps(std::vector<DumpTensor>& all, const Selection& selection) {
  std::set<std::tuple<Label, Label, std::string_view>> lacking;
  std::set<std::pair<Label, Label>> in_gap;
  for (DumpTensor& found : all) {
    Tensor& tensor = found.tensor;
    if (is_wanted(found, selection)) {
      tensor.follows_gap = in_gap.erase({tensor.batch, tensor.rank}) > 0 || tensor.follows_gap;
    } else if (is_incoming(tensor.role) || tensor.role == Role::weight) {
      lacking.emplace(tensor.batch, tensor.rank, tensor.layer);
    } else {
      in_gap.emplace(tensor.batch, tensor.rank);
    }
  }
  for (DumpTensor& found : all) {
    found.tensor.lacks_inputs =
        lacking.contains({found.tensor.batch, found.tensor.rank, found.tensor.layer});
  }
}

void note_idle_globs(Dump& dump, Topic topic, const std::vector<std::string>& globs) {
  for (const std::string& glob : globs) {
    if (std::ranges::none_of(dump.found, [&](const DumpTensor& found) {
          return any_matches({glob}, found.tensor.name, *found.tensor.file);
        })) {
      dump.run.notes.push_back({topic, {glob}});
    }
  }
}

}  // namespace

void apply_selection(Dump& dump, const Selection& selection) {
  if (!selection.globs_spare_tensors && !(selection.include.empty() && selection.exclude.empty())) {
    note_idle_globs(dump, Topic::idle_include, selection.include);
    note_idle_globs(dump, Topic::idle_exclude, selection.exclude);
    mark_gaps(dump.found, selection);
  }
  // In a comparison, the run of one device faces whichever ranks of the other are chosen.
  Selection own = selection;
  if (selection.globs_spare_tensors && dump.run.world_size < 2 &&
      std::ranges::none_of(dump.found,
                           [](const DumpTensor& found) { return found.tensor.rank > 0; }))
    own.ranks = {};
  std::size_t dropped =
      std::erase_if(dump.found, [&](const DumpTensor& found) { return !is_wanted(found, own); });
  const auto is_excluded = [&](const Diagnostic& diagnostic) {
    const bool below_root = diagnostic.file.starts_with(dump.root);
    const FilePath file{diagnostic.file, diagnostic.file.substr(below_root ? dump.root.size() : 0)};
    return any_matches(selection.exclude, diagnostic.name, file) ||
           (diagnostic.batch && !selection.batches.empty() &&
            !selection.batches.contains(diagnostic.batch)) ||
           (!diagnostic.name.empty() && !selection.include.empty() &&
            !any_matches(selection.include, diagnostic.name, file));
  };
  dropped += std::erase_if(dump.run.errors, is_excluded);
  std::erase_if(dump.run.skipped, is_excluded);
  dump.run.filtered = dump.run.filtered || dropped > 0;
}

}  // namespace numcheck
