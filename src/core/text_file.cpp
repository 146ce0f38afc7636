#include "numcheck/text_file.hpp"

#include <filesystem>
#include <fstream>

#include "numcheck/error.hpp"
#include "numcheck/text.hpp"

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

}  // namespace numcheck
