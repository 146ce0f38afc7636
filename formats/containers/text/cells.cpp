#include "formats/containers/text/cells.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <map>
#include <utility>

#include "src/base/text.hpp"

namespace numcheck::text {
namespace {

constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
/// The largest double takes 316 characters with %f.
constexpr std::size_t kLongestCell = 4096;

constexpr bool is_line_end(char c) { return c == '\n' || c == '\r'; }

bool starts_comment(std::string_view line, char delimiter) {
  if (!line.starts_with('#')) return false;
  const std::array<char, 3> ends = {delimiter, '\r', '\n'};
  return !parse_number(line.substr(0, line.find_first_of(ends.data(), 0, ends.size())), delimiter);
}

char delimiter_of(std::string_view line) {
  if (contains(line, ";")) return ';';
  // Beside tabs, a comma between digits is a decimal one.
  if (contains(line, "\t") && !contains(line, ",\t")) return '\t';
  if (contains(line, ",")) return ',';
  return contains(line, "|") ? '|' : ' ';
}

std::optional<double> parse_plain(std::string_view cell) {
  if (cell.starts_with('+')) cell.remove_prefix(1);
  double number = 0;
  const auto [end, error] = std::from_chars(cell.begin(), cell.end(), number);
  if (end != cell.end() || error == std::errc::invalid_argument) return std::nullopt;
  if (error == std::errc{}) return number;
  const bool is_tiny = contains(cell, "e-") || contains(cell, "E-");
  return std::copysign(is_tiny ? 0 : HUGE_VAL, cell.starts_with('-') ? -1 : 1);
}

std::optional<double> parse_special(std::string_view cell) {
  constexpr std::array<std::string_view, 9> kNotANumber = {
      "NA", "N/A", "n/a", "<NA>", "#N/A", "#NUM!", "#DIV/0!", "#VALUE!", "#REF!"};
  if (std::ranges::count(kNotANumber, cell) > 0) return NAN;
  // Microsoft's C library wrote these until 2015.
  const bool negative = cell.starts_with('-');
  if (negative) cell.remove_prefix(1);
  if (cell.starts_with("1.#INF")) return negative ? -HUGE_VAL : HUGE_VAL;
  if (cell.starts_with("1.#")) return NAN;
  return std::nullopt;
}

}  // namespace

char find_delimiter(std::string_view sample) {
  constexpr int kLinesAsked = 64;
  if (sample.starts_with(kByteOrderMark)) sample.remove_prefix(kByteOrderMark.size());
  std::map<char, int> votes;
  char best = ' ';
  for (int asked = 0; asked < kLinesAsked && !sample.empty();) {
    const std::string_view whole = sample.substr(0, sample.find_first_of("\r\n"));
    sample.remove_prefix(std::min(whole.size() + 1, sample.size()));
    const std::string_view line = trim(whole);
    const char delimiter = delimiter_of(whole);
    if (line.empty() || starts_comment(line, delimiter)) continue;
    ++asked;
    // A tie goes to the later line, since titles come first.
    if (++votes[delimiter] >= votes[best]) best = delimiter;
  }
  return best;
}

std::optional<double> parse_number(std::string_view cell, char delimiter) {
  if (const std::optional<double> number = parse_plain(cell)) return number;
  const std::size_t comma = cell.find(',');
  if (comma == std::string_view::npos) return parse_special(cell);
  // Spreadsheets write semicolons where the comma is decimal. Elsewhere 1,234 may be a thousand.
  const bool may_part_thousands =
      cell.size() - comma == 4 && !cell.starts_with("0,") && !cell.starts_with("-0,");
  if (delimiter != ';' && may_part_thousands) return std::nullopt;
  std::string pointed(cell);
  pointed[comma] = '.';
  return parse_plain(pointed);
}

CellReader::CellReader(ByteRange file, char delimiter)
    : unread_(std::move(file)), stream_(unread_.bytes->open()), delimiter_(delimiter) {
  look_ahead();
  if (rest_.starts_with(kByteOrderMark)) rest_.remove_prefix(kByteOrderMark.size());
}

/// Brings a whole cell into the buffer. False at the end of the file.
bool CellReader::look_ahead() {
  constexpr std::uint64_t kBlock = 128 << 10;
  if (rest_.size() <= kLongestCell && unread_.size > 0) {
    buffer_ = std::string(rest_) + stream_->read(unread_.offset, std::min(kBlock, unread_.size));
    unread_ = unread_.from(kBlock);
    rest_ = buffer_;
  }
  return !rest_.empty();
}

void CellReader::end_line() {
  while (look_ahead() && !is_line_end(rest_.front())) rest_.remove_prefix(1);
  if (!rest_.empty()) rest_.remove_prefix(rest_.starts_with("\r\n") ? 2 : 1);
}

bool CellReader::find_row() {
  for (; look_ahead(); end_line()) {
    ++line_;
    const std::size_t start = rest_.find_first_not_of(delimiter_ == '\t' ? " " : " \t");
    const std::string_view line = rest_.substr(std::min(start, rest_.size()), kLongestCell);
    if (!line.empty() && !is_line_end(line.front()) && !starts_comment(line, delimiter_))
      return true;
  }
  return false;
}

std::optional<Cell> CellReader::next() {
  // The line's end is passed only now, since that may move the buffer under the last cell.
  if (!in_row_ && line_ > 0) end_line();
  if (!in_row_ && !find_row()) return std::nullopt;
  look_ahead();
  const std::size_t size = std::min(rest_.size(), kLongestCell);
  const auto is_blank = [&](char c) { return c == ' ' || (c == '\t' && delimiter_ != '\t'); };
  const auto pass = [&](std::size_t at, const auto& fits) {
    while (at < size && fits(rest_[at])) ++at;
    return at;
  };
  const std::size_t start = pass(0, is_blank);
  std::size_t end = start;
  if (start < size && rest_[start] == '"')
    end = pass(start + 1, [](char c) { return c != '"' && !is_line_end(c); });
  const char tab = delimiter_ == ' ' ? '\t' : delimiter_;
  end = pass(end, [&](char c) { return c != delimiter_ && c != tab && !is_line_end(c); });

  std::string_view text = rest_.substr(start, end - start);
  while (!text.empty() && is_blank(text.back())) text.remove_suffix(1);
  if (text.size() >= 2 && text.front() == '"' && text.back() == '"')
    text = trim(text.substr(1, text.size() - 2));
  lacks_line_end_ = end == rest_.size();
  if (delimiter_ == ' ') end = pass(end, is_blank);
  in_row_ = end < rest_.size() && !is_line_end(rest_[end]);
  if (end == kLongestCell) text = "a cell of over 4 KiB";
  rest_.remove_prefix(in_row_ && delimiter_ != ' ' ? end + 1 : end);
  return Cell{text, !in_row_};
}

}  // namespace numcheck::text
