#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace numcheck {

/// A name as its runs of digits, and the stretches around them, of which there is one more.
struct SplitName {
  std::vector<std::string_view> stretches, numbers;
};
SplitName split_at_numbers(std::string_view name);

/// A regular expression for `text` itself, with no more backslashes than it needs.
std::string literal_regex(std::string_view text);

/// How many words and numbers two names share, in any letter case.
std::size_t shared_words(std::string_view a, std::string_view b);

}  // namespace numcheck
