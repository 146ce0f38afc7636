#pragma once

#include "numcheck/mapping.hpp"
#include "src/base/regex_set.hpp"
#include "src/diff/align/rewriter.hpp"

namespace numcheck {

/// Applies a Mapping to NEW's names, in a time that does not grow with the number of its rules.
class NameMap {
 public:
  /// A name to look for in REF, and the rule that gave it, if any.
  struct Target {
    Name name;
    const MapRule* rule = nullptr;
  };

  explicit NameMap(const Mapping& mapping);

  /// `name` after the renames alone.
  std::string renamed(std::string name);
  /// One for each rule that matches, or else one without a rule.
  std::vector<Target> targets_of(const Tensor& tensor);

  /// Those that have matched no name so far.
  [[nodiscard]] std::vector<const Rename*> idle_renames() const;
  [[nodiscard]] std::vector<const MapRule*> idle_rules() const;

 private:
  const Mapping& mapping_;
  std::vector<Rewriter> renames_, rules_;
  RegexSet rename_set_, rule_set_;
  std::vector<bool> rename_used_, rule_used_;
};

}  // namespace numcheck
