#include "formats/catalog/checkpoints/contents.hpp"

#include "formats/names/labels.hpp"
#include "src/base/text.hpp"

namespace numcheck {

Contents& Contents::operator+=(const Contents& other) {
  tensors += other.tensors;
  weights += other.weights;
  named_weights += other.named_weights;
  dumped += other.dumped;
  has_optimizer = has_optimizer || other.has_optimizer;
  return *this;
}

bool SavedFile::is_distributed() const {
  return name().ends_with(".distcp") || (name() == ".metadata" && file->container != nullptr);
}

const SavedOptimizer* optimizer_of(const DumpTensor& item) {
  if (!item.file->training) return nullptr;
  for (const SavedOptimizer& optimizer : item.file->training->optimizers) {
    if (item.key.view().starts_with(optimizer.state_prefix)) return &optimizer;
  }
  return nullptr;
}

bool is_saved_weight(const DumpTensor& item) {
  const Tensor& tensor = item.tensor;
  return tensor.has_values() && !tensor.shape.empty() && element_count(tensor.shape) > 0 &&
         (tensor.role == Role::weight || (tensor.dtype && is_float(*tensor.dtype))) &&
         optimizer_of(item) == nullptr;
}

bool is_dumped(const DumpTensor& item) {
  const Role role = item.tensor.role;
  const bool is_named_by_its_file = item.key.empty() && !item.tensor.error;
  return item.described_by != nullptr || item.given.name || item.given.layer ||
         is_named_by_its_file ||
         (role != Role::weight && role != Role::none && optimizer_of(item) == nullptr);
}

std::vector<SavedFile> survey_files(Dump& dump) {
  std::vector<SavedFile> files;
  std::unordered_map<const DumpFile*, std::size_t> places;
  for (const DumpFile& file : dump.files) {
    places[&file] = files.size();
    files.push_back(
        {.file = &file,
         .contents = {.has_optimizer = file.training && !file.training->optimizers.empty()},
         .rank = take_labels(file.path->relative, "").rank});
  }
  for (DumpTensor& item : dump.tensors) {
    const auto place = places.find(item.file);
    if (place == places.end()) continue;
    SavedFile& file = files[place->second];
    const bool is_weight = is_saved_weight(item);
    file.tensors.push_back(&item);
    file.contents += {.tensors = 1,
                      .weights = is_weight ? 1U : 0U,
                      .named_weights = is_weight && item.tensor.role == Role::weight ? 1U : 0U,
                      .dumped = is_dumped(item) ? 1U : 0U};
  }
  return files;
}

bool Candidate::has_file(std::string_view file_name) const {
  return std::ranges::count(files, file_name, &SavedFile::name) > 0;
}

std::string without_numbers(std::string_view name) {
  std::string pattern;
  for (std::size_t at = 0; at < name.size();) {
    pattern += is_digit(name[at]) ? '#' : name[at];
    at = std::max(at + 1, skip_digits(name, at));
  }
  return pattern;
}

}  // namespace numcheck
