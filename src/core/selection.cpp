#include "numcheck/selection.hpp"

#include <fnmatch.h>

#include <algorithm>

#include "numcheck/error.hpp"
#include "src/base/paths.hpp"
#include "src/base/text.hpp"

namespace numcheck {

namespace {

/// The longest stretch of each glob that has no special meaning, as a regular expression.
std::vector<std::string> literals_of(const std::vector<std::string>& globs) {
  std::vector<std::string> literals;
  for (std::string glob : globs) {
    const std::size_t open = glob.find('[');
    const std::size_t close = glob.rfind(']');
    if (open != std::string::npos) glob.replace(open, close > open ? close - open : 1, "*");
    std::ranges::replace_if(
        glob,
        [](char c) {
          return contains("?\\]", {&c, 1});
        },
        '*');
    literals.push_back(
        quote_regex(std::ranges::max(split(glob, '*'), {}, &std::string_view::size)));
  }
  return literals;
}

}  // namespace

bool glob_matches(const std::string& glob, std::string_view text) {
  const std::string terminated(text);
  if (glob == text || fnmatch(glob.c_str(), terminated.c_str(), 0) == 0) return true;
  if (!contains(glob, "[")) return false;
  std::string literal_brackets;
  for (const char c : glob) {
    if (c == '[') literal_brackets += '\\';
    literal_brackets += c;
  }
  return fnmatch(literal_brackets.c_str(), terminated.c_str(), 0) == 0;
}

GlobSet::GlobSet(std::vector<std::string> globs)
    : globs_(std::move(globs)), literals_(literals_of(globs_), RegexSet::Anchor::anywhere) {}

std::vector<int> GlobSet::matching(std::string_view text) const {
  std::vector<int> positions = literals_.matching(text);
  std::erase_if(positions, [&](int i) { return !glob_matches(globs_[i], text); });
  return positions;
}

std::vector<int> GlobSet::matching(Name name, const FilePath& file) const {
  if (empty()) return {};
  std::vector<int> positions = matching(file.path);
  std::erase_if(positions, [&](int i) { return !contains(globs_[i], "/"); });
  const std::string_view relative = file.relative;
  const auto add = [&](std::string_view text) {
    std::ranges::copy(matching(text), std::back_inserter(positions));
  };
  add(relative);
  add(base_name(relative));
  if (!name.empty()) add(name);
  std::ranges::sort(positions);
  positions.erase(std::unique(positions.begin(), positions.end()), positions.end());
  return positions;
}

std::vector<std::string> IdleGlobs::list() const {
  std::vector<std::string> idle;
  for (std::size_t i = 0; i < globs_.size(); ++i) {
    if (!used_[i]) idle.push_back(globs_[i]);
  }
  return idle;
}

void NumberSet::add(std::string_view text) {
  for (const std::string_view item : split(text, ',')) {
    const std::vector<std::string_view> ends = split(item, '-');
    const auto first = parse_natural(trim(ends.front()));
    const auto last = parse_natural(trim(ends.back()));
    if (ends.size() > 2 || !first || !last || *first > *last) {
      throw Error("'{}' is not a number or a rising range; write a list such as 10-20,25", item);
    }
    ranges_.emplace_back(*first, *last);
  }
}

bool NumberSet::contains(Label number) const {
  return number && std::ranges::any_of(ranges_, [&](const auto& range) {
           return range.first <= *number && *number <= range.second;
         });
}

}  // namespace numcheck
