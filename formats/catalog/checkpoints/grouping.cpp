#include "formats/catalog/checkpoints/grouping.hpp"

#include <map>
#include <set>

#include "src/base/regex.hpp"

#include "formats/containers/zarr/names.hpp"
#include "formats/names/labels.hpp"
#include "src/base/text.hpp"

namespace numcheck {
namespace {

Label number_in(std::string_view name, const RE2& pattern) {
  std::int64_t number = 0;
  return RE2::PartialMatch({name.data(), name.size()}, pattern, &number) ? Label(number) : Label();
}

/// With no slash at its end, and "." for the working folder.
std::string_view parent_of(std::string_view path) {
  const std::string_view folder = folder_of(path);
  if (folder.size() <= 1) return folder.empty() ? "." : folder;
  return folder.substr(0, folder.size() - 1);
}

bool names_checkpoint_folder(std::string_view name) {
  static const RE2 kName(
      R"((?i)^(tmp-|global_?)?(checkpoint|ckpt|epoch|step|iter|iteration)[-_=]?\d|\.ckpt$)");
  return has_match(name, kName);
}

/// The checkpoint's folder that the file lies in, at any depth. Empty if there is none.
std::string_view named_folder_of(const FilePath& file) {
  std::string_view found;
  std::string_view folder = file.path;
  for (auto levels = std::ranges::count(file.relative, '/'); levels >= 0; --levels) {
    folder = parent_of(folder);
    const std::string_view name = base_name(folder);
    // DeepSpeed puts global_step500 inside checkpoint-500.
    if (names_checkpoint_folder(name) &&
        (found.empty() || (step_in(name) && step_in(name) == step_in(base_name(found))))) {
      found = folder;
    }
  }
  return found;
}

bool is_whole(const SavedFile& file) {
  return !file.rank && (file.name().ends_with(".ckpt") ||
                        (file.contents.has_optimizer && file.contents.weights > 0));
}

/// As step_10.pt is in a folder that is merely called ckpt2.
bool is_one_of_many(const SavedFile& file, std::string_view folder) {
  const Label step = step_in(file.name());
  const Label epoch = epoch_in(file.name());
  return is_whole(file) && (step ? step != step_in(base_name(folder))
                                 : epoch && epoch != epoch_in(base_name(folder)));
}

/// Its folder and the numbers in its name, which model_10.pt shares with optimizer_10.pt.
std::pair<std::string_view, std::string> numbers_of(const SavedFile& file) {
  const LabelledPath labels = take_labels(file.file->is_shard ? "" : file.name(), "");
  std::string numbers = labels.batch ? std::to_string(*labels.batch) : "";
  std::ranges::copy_if(labels.stem, std::back_inserter(numbers), is_digit);
  return {parent_of(file.path()), numbers};
}

class Grouper {
 public:
  explicit Grouper(const std::vector<SavedFile>& files) {
    for (const SavedFile& file : files) {
      orbax_.add(*file.file->path);
      if (file.is_distributed()) distributed_.insert(parent_of(file.path()));
      if (file.contents.has_optimizer && !is_whole(file)) split_.insert(numbers_of(file));
    }
  }

  void add(const SavedFile& file) {
    if (const std::string_view own = orbax_.checkpoint_of(*file.file->path); !own.empty()) {
      candidates_[{own, ""}].is_orbax = true;
      return add_to({own, ""}, file);
    }
    const std::string_view folder = parent_of(file.path());
    const std::string_view named = named_folder_of(*file.file->path);
    if (!named.empty() && !is_one_of_many(file, named)) return add_to({named, ""}, file);
    if (distributed_.contains(folder)) return add_to({folder, ""}, file);
    const Place place = numbers_of(file);
    if (split_.contains(place) && !is_whole(file)) return add_to(place, file);
    add_to({file.path(), "alone"}, file);
  }

  std::vector<Candidate> finish() {
    std::vector<Candidate> all;
    for (auto& [place, candidate] : candidates_) {
      const SavedFile* main = std::ranges::max(
          candidate.files, {}, [](const SavedFile* file) { return file->contents.weights; });
      candidate.is_folder = place.second.empty();
      candidate.checkpoint.path = candidate.is_folder ? place.first : main->path();
      candidate.checkpoint.series = parent_of(candidate.checkpoint.path);
      all.push_back(std::move(candidate));
    }
    return all;
  }

 private:
  /// A folder alone, or a path and what tells its candidates apart.
  using Place = std::pair<std::string_view, std::string>;

  void add_to(const Place& place, const SavedFile& file) {
    Candidate& candidate = candidates_[place];
    candidate.files.push_back(&file);
    candidate.contents += file.contents;
  }

  OrbaxFolders orbax_;
  std::set<std::string_view> distributed_;
  /// Where an optimizer is saved apart from the weights, or by each rank.
  std::set<Place> split_;
  std::map<Place, Candidate> candidates_;
};

}  // namespace

Label step_in(std::string_view name) {
  static const RE2 kStep(R"((?i)(?:step|iter|iteration)s?[-_=]?(\d+))");
  static const RE2 kCheckpoint(R"((?i)(?:checkpoint|ckpt)[-_=]?(\d+))");
  const Label step = number_in(name, kStep);
  return step ? step : number_in(name, kCheckpoint);
}

Label epoch_in(std::string_view name) {
  static const RE2 kEpoch(R"((?i)epoch[-_=]?(\d+))");
  return number_in(name, kEpoch);
}

std::vector<Candidate> group_files(const std::vector<SavedFile>& files) {
  Grouper grouper(files);
  for (const SavedFile& file : files) grouper.add(file);
  return grouper.finish();
}

}  // namespace numcheck
