#include "formats/select.hpp"

#include <algorithm>

namespace numcheck {
namespace {

bool any_matches(const std::vector<std::string>& globs, const std::string& name,
                 const FilePath& file) {
  return std::ranges::any_of(globs, [&](const std::string& glob) {
    return (!name.empty() && glob_matches(glob, name)) || glob_matches(glob, file);
  });
}

bool is_wanted(const Found& found, const Selection& selection) {
  const Tensor& tensor = found.tensor;
  const auto admits = [&](const NumberSet& numbers, Label label) {
    return numbers.empty() || numbers.contains(label) || (found.whole_file && !label);
  };
  if (!admits(selection.batches, tensor.batch) || !admits(selection.ranks, tensor.rank) ||
      any_matches(selection.exclude, found.whole_file ? "" : tensor.name, *tensor.file)) {
    return false;
  }
  return selection.include.empty() || found.whole_file ||
         any_matches(selection.include, tensor.name, *tensor.file);
}

}  // namespace

void apply_selection(Dump& dump, const Selection& selection) {
  std::size_t dropped =
      std::erase_if(dump.found, [&](const Found& found) { return !is_wanted(found, selection); });
  const auto is_excluded = [&](const Omission& omission) {
    const bool below_root = omission.file.starts_with(dump.root);
    const FilePath file{omission.file, omission.file.substr(below_root ? dump.root.size() : 0)};
    return any_matches(selection.exclude, omission.name, file) ||
           (omission.batch && !selection.batches.empty() &&
            !selection.batches.contains(omission.batch)) ||
           (!omission.name.empty() && !selection.include.empty() &&
            !any_matches(selection.include, omission.name, file));
  };
  dropped += std::erase_if(dump.run.errors, is_excluded);
  std::erase_if(dump.run.skipped, is_excluded);
  dump.run.filtered = dropped > 0;
}

}  // namespace numcheck
