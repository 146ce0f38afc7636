#include "src/diff/align/rewriter.hpp"

#include <array>

#include <re2/re2.h>

#include "numcheck/error.hpp"
#include "numcheck/mapping.hpp"
#include "src/base/text.hpp"

namespace numcheck {

Rewriter::Rewriter(const std::string& regex, const std::string& replacement) {
  RE2::Options options(RE2::Latin1);
  options.set_log_errors(false);
  regex_ = std::make_shared<const RE2>(regex, options);
  if (!regex_->ok()) throw Error("'{}' is not a regular expression ({})", regex, regex_->error());
  for (std::size_t i = 0; i < replacement.size(); ++i) {
    const char next = i + 1 < replacement.size() ? replacement[i + 1] : '\0';
    if (replacement[i] == '\\' && (next == '\\' || next == '$')) {
      replacement_ += replacement[++i] == '$' ? "$" : "\\\\";
      continue;
    }
    // "\." on this side is a slip of the hand, and means a dot.
    if (replacement[i] == '\\' && contains(".[]=-", {&next, 1})) continue;
    replacement_ += replacement[i] == '$' && is_digit(next) ? '\\' : replacement[i];
  }
  if (std::string mistake; !regex_->CheckRewriteString(replacement_, &mistake)) {
    throw Error("'{}' is not a replacement for '{}' ({})", replacement, regex, mistake);
  }
}

bool Rewriter::replace_all(std::string& text) const {
  return RE2::GlobalReplace(&text, *regex_, replacement_) > 0;
}

std::optional<std::string> Rewriter::replace_whole(const std::string& text) const {
  std::array<re2::StringPiece, 10> groups;
  const int count = 1 + RE2::MaxSubmatch(replacement_);
  std::string result;
  if (!regex_->Match(text, 0, text.size(), RE2::ANCHOR_BOTH, groups.data(), count) ||
      !regex_->Rewrite(&result, replacement_, groups.data(), count)) {
    return std::nullopt;
  }
  return result;
}

std::string literal_replacement(std::string_view text) {
  std::string quoted;
  for (const char c : text) {
    if (c == '\\' || c == '$') quoted += '\\';
    quoted += c;
  }
  return quoted;
}

void check_regex(const std::string& regex, const std::string& replacement) {
  const Rewriter checked(regex, replacement);
}

Rename parse_rename(std::string_view text) {
  for (std::size_t at = 0; at < text.size(); at += text[at] == '\\' ? 2 : 1) {
    if (text[at] != '=' || at == 0) continue;
    Rename rename{std::string(text.substr(0, at)), std::string(text.substr(at + 1))};
    check_regex(rename.regex, rename.replacement);
    return rename;
  }
  throw Error("'{}' is not REGEX=REPLACEMENT", text);
}

}  // namespace numcheck
