#pragma once

#include <memory>
#include <optional>
#include <string>

namespace re2 {
class RE2;
}

namespace numcheck {

/// A regular expression with a replacement, in which \1 and $1 stand for a group.
class Rewriter {
 public:
  /// Throws Error if either is malformed.
  Rewriter(const std::string& regex, const std::string& replacement);

  /// Replaces every match. Returns whether there was one.
  bool replace_all(std::string& text) const;
  /// The replacement, if all of `text` matches.
  [[nodiscard]] std::optional<std::string> replace_whole(const std::string& text) const;

 private:
  std::shared_ptr<const re2::RE2> regex_;
  std::string replacement_;
};

/// The replacement that gives `text` itself.
std::string literal_replacement(std::string_view text);

}  // namespace numcheck
