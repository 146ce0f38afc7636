#include "src/base/text.hpp"

#include <algorithm>
#include <array>
#include <charconv>

#include <utf8proc.h>

namespace numcheck {
namespace {

/// The size and the code of the first character. The size is 0 if it is malformed.
std::pair<std::size_t, std::int32_t> decode(std::string_view text) {
  std::int32_t code = 0;
  const utf8proc_ssize_t size =
      utf8proc_iterate(reinterpret_cast<const std::uint8_t*>(text.data()), std::ssize(text), &code);
  return {std::max<utf8proc_ssize_t>(size, 0), code};
}

}  // namespace

std::string to_lower(std::string_view text) {
  std::string lowered(text);
  for (char& c : lowered) c = to_lower(c);
  return lowered;
}

bool contains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

std::string_view trim(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  const std::size_t first = text.find_first_not_of(kSpace);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(kSpace) - first + 1);
}

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  for (std::size_t end = 0; (end = text.find(separator)) != std::string_view::npos;) {
    parts.push_back(text.substr(0, end));
    text.remove_prefix(end + 1);
  }
  parts.push_back(text);
  return parts;
}

std::size_t skip_digits(std::string_view text, std::size_t from) {
  while (from < text.size() && is_digit(text[from])) ++from;
  return from;
}

std::optional<std::int64_t> parse_natural(std::string_view text) {
  if (text.empty() || skip_digits(text, 0) != text.size()) return std::nullopt;
  std::int64_t value = 0;
  if (std::from_chars(text.data(), text.data() + text.size(), value).ec != std::errc{}) {
    return std::nullopt;
  }
  return value;
}

int natural_compare(std::string_view left, std::string_view right) {
  const auto take_number = [](std::string_view text, std::size_t& at) {
    const std::size_t end = skip_digits(text, at);
    while (at + 1 < end && text[at] == '0') ++at;
    const std::string_view digits = text.substr(at, end - at);
    at = end;
    return digits;
  };
  std::size_t i = 0;
  std::size_t j = 0;
  while (i < left.size() && j < right.size()) {
    if (is_digit(left[i]) && is_digit(right[j])) {
      const std::string_view a = take_number(left, i);
      const std::string_view b = take_number(right, j);
      if (a.size() != b.size()) return a.size() < b.size() ? -1 : 1;
      if (const int order = a.compare(b); order != 0) return order;
    } else if (left[i] != right[j]) {
      return static_cast<unsigned char>(left[i]) - static_cast<unsigned char>(right[j]);
    } else {
      ++i;
      ++j;
    }
  }
  if (i < left.size()) return 1;
  return j < right.size() ? -1 : left.compare(right);
}

void append_utf8(std::string& text, char32_t code) {
  std::array<char, 4> bytes = {};
  text.append(bytes.data(), utf8proc_encode_char(static_cast<std::int32_t>(code),
                                                 reinterpret_cast<std::uint8_t*>(bytes.data())));
}

std::size_t utf8_character_size(std::string_view text) { return decode(text).first; }

char32_t first_character(std::string_view text) { return decode(text).second; }

std::size_t display_width(std::string_view text) {
  std::size_t width = 0;
  for (; !text.empty(); text.remove_prefix(std::max<std::size_t>(1, utf8_character_size(text)))) {
    width += utf8proc_charwidth(decode(text).second);
  }
  return width;
}

std::size_t valid_utf8_prefix(std::string_view text) {
  std::size_t at = 0;
  while (const std::size_t size = utf8_character_size(text.substr(at))) at += size;
  return at;
}

std::string counted(std::uint64_t count, std::string_view noun) {
  std::string text = std::to_string(count).append(" ").append(noun);
  if (count != 1) text += noun.ends_with("ch") ? "es" : "s";
  return text;
}

}  // namespace numcheck
