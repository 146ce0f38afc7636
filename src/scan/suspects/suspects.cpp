#include "src/scan/suspects/suspects.hpp"

#include <algorithm>
#include <map>

#include <re2/re2.h>

#include "src/base/text.hpp"
#include "src/classify/kinds.hpp"
#include "src/scan/judge.hpp"

namespace numcheck {
namespace {

using Kind = Suspect::Kind;

/// Biases may well be zero.
bool is_weight(const Tensor& tensor) {
  return tensor.role == Role::weight && holds_floats(tensor) &&
         tensor.name.view().ends_with("weight");
}

/// An adapter starts at zero, and stays so where no gradient reaches it.
bool should_have_values(const Tensor& tensor) {
  return is_weight(tensor) && tensor.shape.size() > 1 && !contains(to_lower(tensor.name), "lora") &&
         !contains(tensor.name, "adapter");
}

bool is_all_zero(const Tensor& tensor) { return (*tensor.statistics).abs_max == 0; }

/// Its name with a * for its block's number. The layers of one Sequential are not alike, so a
/// module's name must follow that number.
std::string in_any_block(Name name) {
  static const RE2 kBlock(R"((^|[./])\d+([./][^./]+[./]))");
  std::string glob = name.str();
  RE2::Replace(&glob, kBlock, R"(\1*\2)");
  return glob;
}

/// Finds the evidence that a matrix of zeros is not meant.
class Witnesses {
 public:
  explicit Witnesses(const Run& run) {
    for (const Tensor& tensor : run.tensors) {
      if (!should_have_values(tensor) || !((*tensor.statistics).abs_max > 0)) continue;
      blocks_.try_emplace(key_of(tensor), &tensor);
      first_batches_.try_emplace(tensor.id().in_any_batch(), tensor.batch);
    }
  }

  /// Empty if there is none.
  [[nodiscard]] std::string against(const Tensor& zeros) const {
    if (const auto sibling = blocks_.find(key_of(zeros)); sibling != blocks_.end()) {
      return fmt::format("all zero, while {} has a std of {:.2g}", sibling->second->name,
                         (*sibling->second->statistics).std);
    }
    const auto first = first_batches_.find(zeros.id().in_any_batch());
    if (first == first_batches_.end() || !first->second || first->second >= zeros.batch) return "";
    return fmt::format("all zero, though it was not in batch {}", *first->second);
  }

 private:
  using Key = std::tuple<PassId, std::string, Shape>;

  static Key key_of(const Tensor& tensor) {
    return {tensor.pass(), in_any_block(tensor.name), tensor.shape.get()};
  }

  std::map<Key, const Tensor*> blocks_;
  std::unordered_map<TensorId, Label, KeyHash> first_batches_;
};

/// One rank's share of a weight may well be empty, and so may what a running job holds.
bool was_not_gathered(const Run& run, const Tensor& tensor) {
  return is_weight(tensor) && !tensor.rank && run.order != Order::manifest &&
         tensor.shape.size() == 1 && tensor.shape[0] == 0;
}

}  // namespace

std::vector<Suspect> find_suspects(const ScanReport& report, const ScanOptions& options) {
  const Run& run = report.run;
  std::vector<Suspect> suspects;
  std::optional<Witnesses> witnesses;
  for (std::size_t i = 0; i < run.tensors.size(); ++i) {
    const Tensor& tensor = run.tensors[i];
    if (was_not_gathered(run, tensor)) {
      suspects.push_back(
          {i, Kind::empty, "it has no values, as when a sharded model is saved without gathering"});
    } else if (is_weight(tensor) && is_all_zero(tensor) && should_have_values(tensor)) {
      if (!witnesses) witnesses.emplace(run);
      if (std::string evidence = witnesses->against(tensor); !evidence.empty())
        suspects.push_back({i, Kind::zeros, std::move(evidence)});
    }
  }
  const GlobSet allowed(globs_of(options.allowances));
  std::erase_if(suspects, [&](const Suspect& suspect) {
    return std::ranges::any_of(allowed.matching(run.tensors[suspect.tensor]), [&](int i) {
      return options.allowances[i].suspects.contains(suspect.kind);
    });
  });
  return suspects;
}

}  // namespace numcheck
