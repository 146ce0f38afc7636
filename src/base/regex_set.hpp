#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace numcheck {

/// Many regular expressions that are tried at once, in about the time that one takes.
class RegexSet {
 public:
  enum class Anchor : std::uint8_t { whole_text, anywhere };

  /// Each must be valid. They match bytes, not characters. Throws Error if they are too many.
  RegexSet(const std::vector<std::string>& regexes, Anchor anchor);

  /// The positions of those that match, in rising order.
  [[nodiscard]] std::vector<int> matching(std::string_view text) const;

 private:
  struct Compiled;
  std::shared_ptr<const Compiled> compiled_;
};

/// A regular expression that matches `text` itself.
std::string quote_regex(std::string_view text);

}  // namespace numcheck
