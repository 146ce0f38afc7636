#include "formats/catalog/select.hpp"

#include <algorithm>
#include <set>
#include <unordered_set>

namespace numcheck {
namespace {

class Selector {
 public:
  Selector(Dump& dump, const Selection& selection)
      : dump_(dump),
        selection_(selection),
        include_(selection.include),
        exclude_(selection.exclude) {
    // In a comparison, the run of one device faces whichever ranks of the other are chosen.
    const auto is_past_rank_0 = [](const DumpTensor& item) { return item.tensor.rank > 0; };
    if (!selection.globs_spare_tensors || dump.run.world_size > 1 ||
        std::ranges::any_of(dump.tensors, is_past_rank_0)) {
      ranks_ = selection.ranks;
    }
  }

  void run() {
    if (!selection_.globs_spare_tensors && !(include_.empty() && exclude_.empty())) {
      note_idle_globs(Topic::idle_include, selection_.include, include_);
      note_idle_globs(Topic::idle_exclude, selection_.exclude, exclude_);
      mark_gaps();
    }
    const auto is_left_out = [&](const auto& item) { return !is_wanted(item); };
    const std::size_t dropped =
        std::erase_if(dump_.tensors, is_left_out) + std::erase_if(dump_.run.errors, is_left_out);
    std::erase_if(dump_.run.skipped, is_left_out);
    dump_.run.filtered = dump_.run.filtered || dropped > 0;
  }

 private:
  [[nodiscard]] bool is_wanted(const DumpTensor& item) const {
    const Tensor& tensor = item.tensor;
    const auto admits = [&](const NumberSet& numbers, Label label) {
      return numbers.empty() || numbers.contains(label) || (item.whole_file && !label);
    };
    const bool rankless = selection_.globs_spare_tensors && !tensor.rank;
    if (!admits(selection_.batches, tensor.batch) || !(rankless || admits(ranks_, tensor.rank)))
      return false;
    if (item.whole_file) return exclude_.matching({}, *tensor.file).empty();
    return selection_.globs_spare_tensors ||
           (!exclude_.matches(tensor) && (include_.empty() || include_.matches(tensor)));
  }

  [[nodiscard]] bool is_wanted(const Diagnostic& diagnostic) const {
    const bool below_root = diagnostic.file.starts_with(dump_.root);
    const FilePath file{diagnostic.file,
                        diagnostic.file.substr(below_root ? dump_.root.size() : 0)};
    return exclude_.matching(diagnostic.name, file).empty() &&
           (!diagnostic.batch || selection_.batches.empty() ||
            selection_.batches.contains(diagnostic.batch)) &&
           (diagnostic.name.empty() || include_.empty() ||
            !include_.matching(diagnostic.name, file).empty());
  }

  /// Nothing may be concluded from the absence of what the filters drop.
  void mark_gaps() {
    std::unordered_set<FrameId, KeyHash> lacking;
    std::set<PassId> in_gap;
    // A layer's weights are often dumped once for all its calls, forward and backward.
    const auto layer_of = [](const Tensor& tensor) { return FrameId{tensor.pass(), tensor.layer}; };
    for (DumpTensor& item : dump_.tensors) {
      Tensor& tensor = item.tensor;
      if (is_wanted(item)) {
        tensor.follows_gap = in_gap.erase(tensor.pass()) > 0 || tensor.follows_gap;
      } else if (goes_into_frame(tensor.role)) {
        lacking.insert(layer_of(tensor));
      } else {
        in_gap.insert(tensor.pass());
      }
    }
    for (DumpTensor& item : dump_.tensors)
      item.tensor.lacks_inputs = lacking.contains(layer_of(item.tensor));
  }

  void note_idle_globs(Topic topic, const std::vector<std::string>& globs, const GlobSet& set) {
    IdleGlobs idle(globs);
    for (const DumpTensor& item : dump_.tensors) idle.mark_used(set.matching(item.tensor));
    for (const std::string& glob : idle.list()) dump_.run.notes.push_back({topic, {glob}});
  }

  Dump& dump_;
  const Selection& selection_;
  GlobSet include_, exclude_;
  NumberSet ranks_;
};

}  // namespace

void apply_selection(Dump& dump, const Selection& selection) { Selector(dump, selection).run(); }

}  // namespace numcheck
