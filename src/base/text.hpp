#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace numcheck {

// ASCII only, so that the locale never changes how a name is read.
constexpr bool is_digit(char c) { return c >= '0' && c <= '9'; }
constexpr bool is_upper(char c) { return c >= 'A' && c <= 'Z'; }
constexpr bool is_letter(char c) { return is_upper(c) || (c >= 'a' && c <= 'z'); }
constexpr bool is_alphanumeric(char c) { return is_digit(c) || is_letter(c); }
constexpr char to_lower(char c) { return is_upper(c) ? static_cast<char>(c - 'A' + 'a') : c; }

std::string to_lower(std::string_view text);
bool contains(std::string_view text, std::string_view part);
std::string_view trim(std::string_view text);
std::vector<std::string_view> split(std::string_view text, char separator);
/// The end of the run of digits that starts at `from`.
std::size_t skip_digits(std::string_view text, std::size_t from);
/// Decimal digits and nothing else, up to the largest int64.
std::optional<std::int64_t> parse_natural(std::string_view text);
/// Like strcmp, but runs of digits compare as numbers: 2 before 10.
int natural_compare(std::string_view left, std::string_view right);
void append_utf8(std::string& text, char32_t code);
/// The length of the well-formed UTF-8 character that starts `text`; 0 if there is none.
std::size_t utf8_character_size(std::string_view text);
/// The character that starts `text`, which must be well-formed.
char32_t first_character(std::string_view text);
/// How many columns of a terminal well-formed `text` takes.
std::size_t display_width(std::string_view text);
/// How many bytes at the start of `text` are well-formed UTF-8.
std::size_t valid_utf8_prefix(std::string_view text);
/// As in "1 tensor" and "3 tensors".
std::string counted(std::uint64_t count, std::string_view noun);

}  // namespace numcheck
