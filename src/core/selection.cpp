#include "numcheck/selection.hpp"

#include <fnmatch.h>

#include <algorithm>

#include "numcheck/error.hpp"
#include "src/base/text.hpp"

namespace numcheck {

bool glob_matches(const std::string& glob, const std::string& text) {
  if (glob == text || fnmatch(glob.c_str(), text.c_str(), 0) == 0) return true;
  if (!contains(glob, "[")) return false;
  std::string literal_brackets;
  for (const char c : glob) {
    if (c == '[') literal_brackets += '\\';
    literal_brackets += c;
  }
  return fnmatch(literal_brackets.c_str(), text.c_str(), 0) == 0;
}

bool glob_matches(const std::string& glob, const FilePath& file) {
  return glob_matches(glob, file.relative) ||
         glob_matches(glob, file.relative.substr(file.relative.rfind('/') + 1)) ||
         (contains(glob, "/") && glob_matches(glob, file.path));
}

bool glob_matches(const std::string& glob, const Tensor& tensor) {
  return glob_matches(glob, tensor.name) || glob_matches(glob, *tensor.file);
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
