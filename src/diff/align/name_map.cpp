#include "src/diff/align/name_map.hpp"

#include <algorithm>

namespace numcheck {
namespace {

template <class Item>
std::vector<std::string> regexes_of(const std::vector<Item>& items) {
  std::vector<std::string> regexes;
  std::ranges::transform(items, std::back_inserter(regexes), &Item::regex);
  return regexes;
}

template <class Item>
std::vector<const Item*> unused(const std::vector<Item>& items, const std::vector<bool>& used) {
  std::vector<const Item*> idle;
  for (std::size_t i = 0; i < items.size(); ++i) {
    if (!used[i]) idle.push_back(&items[i]);
  }
  return idle;
}

}  // namespace

NameMap::NameMap(const Mapping& mapping)
    : mapping_(mapping),
      rename_set_(regexes_of(mapping.renames), RegexSet::Anchor::anywhere),
      rule_set_(regexes_of(mapping.rules), RegexSet::Anchor::whole_text),
      rename_used_(mapping.renames.size()),
      rule_used_(mapping.rules.size()) {
  for (const Rename& rename : mapping.renames)
    renames_.emplace_back(rename.regex, rename.replacement);
  for (const MapRule& rule : mapping.rules)
    rules_.emplace_back(rule.regex, rule.ref_name.value_or("\\0"));
}

std::string NameMap::renamed(std::string name) {
  // Each rename sees what those before it have made of the name.
  for (int done = -1;;) {
    const std::vector<int> matching = rename_set_.matching(name);
    const auto next = std::ranges::upper_bound(matching, done);
    if (next == matching.end()) return name;
    done = *next;
    if (renames_[done].replace_all(name)) rename_used_[done] = true;
  }
}

std::vector<NameMap::Target> NameMap::targets_of(const Tensor& tensor) {
  const Name name = renames_.empty() ? tensor.name : renamed(tensor.name.str());
  std::vector<Target> targets;
  for (const int i : rule_set_.matching(name)) {
    if (mapping_.rules[i].call.value_or(tensor.call) != tensor.call) continue;
    if (const std::optional<std::string> wanted = rules_[i].replace_whole(name.str())) {
      targets.push_back({*wanted, &mapping_.rules[i]});
      rule_used_[i] = true;
    }
  }
  if (targets.empty()) targets.push_back({name});
  return targets;
}

std::vector<const Rename*> NameMap::idle_renames() const {
  return unused(mapping_.renames, rename_used_);
}

std::vector<const MapRule*> NameMap::idle_rules() const {
  return unused(mapping_.rules, rule_used_);
}

}  // namespace numcheck
