#include "src/diff/align/name_parts.hpp"

#include <algorithm>
#include <set>
#include <utility>

#include "src/base/text.hpp"

namespace numcheck {
namespace {

std::set<std::string> words_of(std::string_view name) {
  std::set<std::string> words;
  std::string word;
  for (std::size_t i = 0; i < name.size(); ++i) {
    if (!is_alphanumeric(name[i])) continue;
    word += to_lower(name[i]);
    if (i + 1 == name.size() || !is_alphanumeric(name[i + 1]) ||
        is_digit(name[i]) != is_digit(name[i + 1]))
      words.insert(std::exchange(word, {}));
  }
  return words;
}

}  // namespace

SplitName split_at_numbers(std::string_view name) {
  SplitName parts;
  for (std::size_t at = 0; (at = name.find_first_of("0123456789")) != std::string_view::npos;) {
    const std::size_t end = skip_digits(name, at);
    parts.stretches.push_back(name.substr(0, at));
    parts.numbers.push_back(name.substr(at, end - at));
    name.remove_prefix(end);
  }
  parts.stretches.push_back(name);
  return parts;
}

std::string literal_regex(std::string_view text) {
  std::string quoted;
  for (const char c : text) {
    if (contains(R"(\.[]()*+?{}|^$=)", {&c, 1})) quoted += '\\';
    quoted += c;
  }
  return quoted;
}

std::size_t shared_words(std::string_view a, std::string_view b) {
  const std::set<std::string> in_b = words_of(b);
  return std::ranges::count_if(words_of(a),
                               [&](const std::string& word) { return in_b.contains(word); });
}

}  // namespace numcheck
