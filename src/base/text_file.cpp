#include "src/base/text_file.hpp"

#include <algorithm>
#include <filesystem>
#include <fstream>

#include <re2/re2.h>

#include "numcheck/error.hpp"
#include "src/base/text.hpp"

namespace numcheck {

std::string read_text_file(const std::string& path) {
  constexpr std::size_t kLargest = 16 << 20;
  std::error_code ignored;
  std::ifstream file(path, std::ios::binary);
  if (!file || std::filesystem::is_directory(path, ignored))
    throw Error("cannot be read; check the path");
  std::string text;
  bool after_return = false;
  for (char c = 0; file.get(c); after_return = c == '\r') {
    if (c != '\n' || !after_return) text += c == '\r' ? '\n' : c;
    if (text.size() > kLargest) throw Error("it is above the limit of 16 MiB");
  }
  if (contains(text, {"\0", 1})) throw Error("it is not UTF-8 text; save it as UTF-8");
  return text.starts_with("\xEF\xBB\xBF") ? text.substr(3) : text;
}

void require_shallow_keys(const std::string& toml) {
  static const RE2 kDeep(R"(((?:(?:[\w-]+|"(?:[^"\\\n]|\\.)*"|'[^'\n]*')[ \t]*\.[ \t]*){32}))",
                         RE2::Latin1);
  re2::StringPiece key;
  if (!RE2::PartialMatch(toml, kDeep, &key)) return;
  throw Error("line {}: a key is above the limit of 32 parts",
              1 + std::count(toml.data(), key.data(), '\n'));
}

}  // namespace numcheck
