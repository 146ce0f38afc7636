#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace numcheck {

/// A name as its runs of digits, and the stretches around them, of which there is one more.
struct NameParts {
  std::vector<std::string_view> stretches, numbers;
};
NameParts split_at_numbers(std::string_view name);

/// A regular expression for `text` itself, with no more backslashes than it needs.
std::string literal_regex(std::string_view text);

/// From 0 to 1: the share of two names' words and numbers that both have, in any letter case.
double shared_words(std::string_view a, std::string_view b);

}  // namespace numcheck
