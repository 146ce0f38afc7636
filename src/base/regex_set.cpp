#include "src/base/regex_set.hpp"

#include <algorithm>

#include <re2/set.h>

#include "numcheck/error.hpp"

namespace numcheck {

struct RegexSet::Compiled : RE2::Set {
  using RE2::Set::Set;
};

RegexSet::RegexSet(const std::vector<std::string>& regexes, Anchor anchor) {
  if (regexes.empty()) return;
  // This only bounds the automaton, which is built as far as the texts need it.
  std::int64_t memory = 64 << 20;
  for (const std::string& regex : regexes) memory += std::ssize(regex) << 10;
  RE2::Options options(RE2::Latin1);
  options.set_log_errors(false);
  options.set_max_mem(memory);
  auto set = std::make_shared<Compiled>(
      options, anchor == Anchor::whole_text ? RE2::ANCHOR_BOTH : RE2::UNANCHORED);
  const auto add = [&](const std::string& regex) { return set->Add(regex, nullptr) >= 0; };
  if (!std::ranges::all_of(regexes, add) || !set->Compile()) {
    throw Error("the {} rules are too large to be matched together; use fewer or simpler ones",
                regexes.size());
  }
  compiled_ = std::move(set);
}

std::vector<int> RegexSet::matching(std::string_view text) const {
  std::vector<int> positions;
  if (compiled_) compiled_->Match({text.data(), text.size()}, &positions);
  std::ranges::sort(positions);
  return positions;
}

std::string quote_regex(std::string_view text) {
  return RE2::QuoteMeta({text.data(), text.size()});
}

}  // namespace numcheck
