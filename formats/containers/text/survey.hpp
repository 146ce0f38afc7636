#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "formats/store/bytes.hpp"

namespace numcheck::text {

/// How much of a file's start decides whether it is a table, and by which delimiter.
inline constexpr std::uint64_t kSampleSize = 64 << 10;

/// The name of the container.
inline constexpr std::string_view kContainerName = "text";

/// Where the numbers are in a text.
struct Table {
  char delimiter = ' ';
  std::uint64_t first_line = 0;
  /// 1 if each row starts with its label, as pandas writes it.
  std::uint64_t first_column = 0;
  std::uint64_t rows = 0;
  std::uint64_t columns = 0;
};

struct Survey {
  enum class Verdict : std::uint8_t { other_text, log, table_with_words, tensor };

  Verdict verdict = Verdict::other_text;
  Table table;
  /// Why the tensor cannot be read.
  std::string fault;
  std::vector<std::string> notes;
  /// It spells out NaN or Inf, or was plainly saved from an array. Other tables may as well be
  /// times, labels or data.
  bool is_plainly_tensor = false;
};

/// Reads a text to its end, or until it is plain that it is no table of numbers.
Survey survey(std::string_view path, const ByteRange& file);

/// What the start of a file shows. `is_whole` if there is no more.
Survey survey_start(std::string_view path, std::string_view start, bool is_whole);

/// Whether it is named as tables are, so that it may have a title and a header.
bool has_table_extension(std::string_view path);

/// False if the name or the first bytes rule that out.
bool may_be_table(std::string_view path, std::string_view head);

}  // namespace numcheck::text
