#pragma once

#include <string_view>

#include <re2/re2.h>

namespace numcheck {

/// Whether any part of `text` matches. Debian's RE2 takes no std::string_view.
inline bool has_match(std::string_view text, const RE2& pattern) {
  return RE2::PartialMatch({text.data(), text.size()}, pattern);
}

}  // namespace numcheck
