#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "formats/store/bytes.hpp"

namespace numcheck::text {

/// The comma, semicolon, tab, bar or space that parts the cells of most lines in `sample`.
char find_delimiter(std::string_view sample);

/// Also takes NaN and Inf as C, Python, R and Excel spell them.
std::optional<double> parse_number(std::string_view cell, char delimiter);

struct Cell {
  /// Without the spaces and quotes around it. Valid until the next cell is read.
  std::string_view text;
  bool ends_row = false;
};

/// Reads delimited text cell by cell, so a line may be of any length. It passes over a byte order
/// mark, blank lines and comments.
class CellReader {
 public:
  CellReader(ByteRange file, char delimiter);

  /// Absent at the end of the file.
  std::optional<Cell> next();
  /// The line of the last cell, from 1.
  [[nodiscard]] std::uint64_t line() const { return line_; }
  /// Whether the last cell ran into the end of the file.
  [[nodiscard]] bool lacks_line_end() const { return lacks_line_end_; }

 private:
  bool look_ahead();
  bool find_row();
  void end_line();

  ByteRange unread_;
  std::unique_ptr<ByteStream> stream_;
  char delimiter_;
  std::string buffer_;
  std::string_view rest_;
  std::uint64_t line_ = 0;
  bool in_row_ = false;
  bool lacks_line_end_ = false;
};

}  // namespace numcheck::text
