#include "formats/containers/text/survey.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "formats/codecs/text_encodings.hpp"
#include "formats/containers/file_kinds.hpp"
#include "formats/containers/text/cells.hpp"
#include "src/base/paths.hpp"
#include "src/base/regex.hpp"
#include "src/base/text.hpp"

namespace numcheck::text {
namespace {

constexpr std::string_view kTableExtensions = ".txt .csv .tsv .tab .dat .data .out .asc";
constexpr std::string_view kOtherExtensions = ".log .err .md .json .jsonl .yaml .yml .py";
/// More lines of words than a title and a header take.
constexpr std::uint64_t kLongestHeading = 16;
/// How many lines of words are searched for a NaN. A corpus is not worth reading to its end.
constexpr std::uint64_t kMostWordRows = 1000;

/// Excel's "Unicode text" and PowerShell's redirection write it.
bool is_utf16(std::string_view head) {
  return head.starts_with("\xFF\xFE") || head.starts_with("\xFE\xFF");
}

/// As "NA" and "#N/A" do, which stand for missing data more often than for a failed computation.
bool marks_gap(std::string_view non_finite) {
  return non_finite.ends_with("NA") || non_finite == "<NA>" ||
         contains(to_lower(non_finite), "n/a");
}

/// As in "tensor([nan", "(inf+0j)" and "loss=nan".
bool encloses_non_finite(std::string_view cell) {
  static const RE2 kEnclosed(R"((?i)[\[(=][-+]?(nan|inf)([-+,)\]]|$)|\b(nan|inf)(j?[)\]]|,))",
                             RE2::Latin1);
  return has_match(cell, kEnclosed);
}

/// With sep=" ", pandas leaves only a second space where a NaN was. Padding leaves more.
bool may_hide_empty_cells(std::string_view sample, bool is_ragged) {
  if (is_ragged)
    return contains(sample, "  ") || contains(sample, " \n") || contains(sample, "\n ");
  return contains(sample, "  ") && !contains(sample, "   ") && !contains(sample, "\n ") &&
         !contains(sample, "#");
}

bool is_integer(std::string_view number) {
  return std::ranges::all_of(number, [](char c) { return is_digit(c) || c == '-' || c == '+'; });
}

/// As in "[[0.5", "(1.0+2.0j)", "1,234.5" and "0.5-", but not in a date or an address.
bool is_garbled_number(std::string_view cell) {
  // The bytes of Unicode's minus sign and of the spaces that part thousands are among them.
  constexpr std::string_view kMarks = "()[],' \u2212\u00A0\u202F";
  constexpr std::string_view kPlain = "0123456789+-.eEjnaif";
  const auto is_mark = [&](char c) { return contains(kMarks, {&c, 1}); };
  const auto fits = [&](char c) { return is_mark(c) || contains(kPlain, {&c, 1}); };
  const bool is_real =
      contains(cell, "[nan") || contains(cell, "nan]") || contains(cell, "inf]") ||
      (cell.find_first_of(".,") != std::string_view::npos && std::ranges::any_of(cell, is_digit));
  return is_real && std::ranges::all_of(cell, fits) &&
         (std::ranges::any_of(cell, is_mark) || cell.ends_with('-'));
}

bool names_step(std::string_view cell) {
  constexpr std::array<std::string_view, 7> kNames = {"step",  "_step",     "global_step", "steps",
                                                      "epoch", "iteration", "iter"};
  return std::ranges::count(kNames, to_lower(cell)) > 0;
}

/// Whether a number has the 18 decimals and the exponent that np.savetxt writes by default.
bool is_savetxt_default(std::string_view number) {
  const std::size_t point = number.find('.');
  return point != std::string_view::npos && number.size() >= point + 23 &&
         number[point + 19] == 'e';
}

struct Row {
  std::uint64_t line = 0;
  /// Without the row's label.
  std::uint64_t cells = 0;
  std::uint64_t integers = 0, fractions = 0, non_finite = 0, empty = 0, garbled = 0, words = 0;
  bool has_label = false, starts_empty = false, ends_empty = false;
  /// Its numbers are 0, 1, 2 and so on, as pandas names columns.
  bool counts_up = true;
  bool names_step = false;
  bool ends_in_cut_number = false;
  bool spells_non_finite = false, has_gap_mark = false, has_savetxt_number = false;
  /// The first cell that is no number.
  std::string stray;
  bool has_stray = false;

  [[nodiscard]] std::uint64_t reals() const { return fractions + non_finite + garbled; }
  [[nodiscard]] bool is_blank() const { return cells > 1 && empty == cells && !has_label; }
  /// The header of a table whose rows have labels.
  [[nodiscard]] bool heads_labels() const {
    return cells > 1 && starts_empty && empty == 1 &&
           (words > 0 || (counts_up && integers + 1 == cells));
  }
};

class Surveyor {
 public:
  Surveyor(std::string_view path, const ByteRange& file, std::string_view sample, char delimiter)
      : path_(path), sample_(sample), cells_(file, delimiter), table_{.delimiter = delimiter} {}

  Survey run() {
    const std::uint64_t most_word_rows =
        has_table_extension(path_) ? kMostWordRows : kLongestHeading;
    bool is_prose = false;
    while (const std::optional<Row> row = read_row()) {
      add(*row);
      const std::uint64_t prose_rows = word_rows_ - mixed_rows_;
      is_prose = is_prose || (prose_rows > kLongestHeading && !is_table());
      if (is_prose && prose_rows > most_word_rows) break;
    }
    if ((is_prose || !is_table()) && !(has_savetxt_row_ && first_non_finite_ != 0)) {
      const bool is_mixed = mixed_rows_ > 1 && has_table_extension(path_);
      return leave_unread(is_mixed ? Survey::Verdict::table_with_words
                                   : Survey::Verdict::other_text);
    }
    if (header_.names_step) return leave_unread(Survey::Verdict::log);
    settle_columns();
    if (empty_ > 0) {
      notes_.push_back(
          fmt::format("it has {}, which is how pandas writes NaN", counted(empty_, "empty cell")));
    } else if (first_gap_ != 0) {
      notes_.push_back(describe_gap(first_gap_));
    } else if (table_.delimiter == ' ' && !has_savetxt_row_ && reals_ > 0 && word_rows_ <= 1 &&
               may_hide_empty_cells(sample_, is_ragged_)) {
      notes_.emplace_back("its extra spaces may be empty cells, which is how pandas writes NaN");
    }
    // Pandas numbers the columns of a bare array, in which a gap can only be a NaN.
    const bool is_plainly_tensor = first_non_finite_ != 0 || has_savetxt_row_ ||
                                   (has_numbered_columns_ && (empty_ > 0 || first_gap_ != 0));
    return {Survey::Verdict::tensor, table_, fault_, notes_, is_plainly_tensor};
  }

 private:
  void count(std::string_view cell, Row& row) {
    constexpr std::size_t kShown = 40;
    row.starts_empty = row.starts_empty || (row.cells == 0 && cell.empty());
    row.ends_empty = cell.empty();
    ++row.cells;
    if (cell.empty()) return void(++row.empty);
    if (const std::optional<double> number = parse_number(cell, table_.delimiter)) {
      row.counts_up = row.counts_up && *number == static_cast<double>(row.integers);
      ++(!std::isfinite(*number) ? row.non_finite
         : is_integer(cell)      ? row.integers
                                 : row.fractions);
      if (!std::isfinite(*number)) {
        (marks_gap(cell) ? row.has_gap_mark : row.spells_non_finite) = true;
        return;
      }
      const bool is_whole = is_savetxt_default(cell);
      row.has_savetxt_number = row.has_savetxt_number || is_whole;
      row.ends_in_cut_number =
          all_savetxt_default_.value_or(false) && !is_whole && cells_.lacks_line_end();
      all_savetxt_default_ = all_savetxt_default_.value_or(true) && is_whole;
      return;
    }
    // Printed arrays have brackets that stand alone.
    if (cell.find_first_not_of("[]") != std::string_view::npos)
      ++(is_garbled_number(cell) ? row.garbled : row.words);
    row.spells_non_finite = row.spells_non_finite || encloses_non_finite(cell);
    row.names_step = row.names_step || names_step(cell);
    if (!std::exchange(row.has_stray, true))
      row.stray = cell.substr(0, valid_utf8_prefix(cell.substr(0, kShown)));
  }

  std::optional<Row> read_row() {
    Row row;
    for (std::uint64_t column = 0; const std::optional<Cell> cell = cells_.next(); ++column) {
      if (column >= table_.first_column) count(cell->text, row);
      if (column < table_.first_column) row.has_label = !cell->text.empty();
      row.line = cells_.line();
      if (cell->ends_row) return row;
    }
    return std::nullopt;
  }

  void fail(const Row& row, std::string_view what) {
    if (fault_.empty()) fault_ = fmt::format("line {} {}", row.line, what);
  }
  void fail_on_stray(const Row& row) {
    fail(row, fmt::format("has '{}' among its numbers; write plain numbers only, or use np.save",
                          row.stray));
  }

  void add_heading(const Row& row) {
    ++word_rows_;
    ++heading_rows_;
    // Blank rows above a heading are no values.
    if (!has_stray_heading_) fault_.clear();
    if (word_rows_ == 1) first_gap_ = first_bare_step_ = 0;
    if (row.words > 0 && row.reals() > 0 && 2 * (row.reals() + row.integers) > row.cells) {
      has_stray_heading_ = true;
      fail_on_stray(row);
    }
    if (row.heads_labels()) table_.first_column = 1;
    has_numbered_columns_ = row.words == 0;
    header_ = row;
  }

  void look_for_nan(const Row& row) {
    const auto mark = [&](std::uint64_t& first, bool applies) {
      if (applies && first == 0) first = row.line;
    };
    mark(first_non_finite_, row.spells_non_finite);
    // Empty cells among plain numbers are counted once the columns are settled.
    const bool has_gap = row.empty > 0 && (row.words > 0 ? word_rows_ > 0 : row.is_blank());
    mark(first_gap_, row.has_gap_mark || (has_gap && (row.reals() > 0 || mixed_rows_ > 0 ||
                                                      table_.rows > 0 || word_rows_ == 0)));
    mark(first_bare_step_, row.empty > 0 && row.words == 0 && row.reals() == 0);
    has_savetxt_row_ = has_savetxt_row_ || (row.has_savetxt_number && row.words == 0);
  }

  void add(const Row& row) {
    const bool is_mixed =
        table_.delimiter != ' ' && row.words > 0 && row.reals() > 0 && 2 * row.words <= row.cells;
    mixed_rows_ += is_mixed ? 1 : 0;
    look_for_nan(row);
    if (row.is_blank()) {
      return fail(row,
                  "has only empty cells, which may be a row of NaN or a gap; write NaN as nan "
                  "(na_rep='nan' in pandas), or remove the line");
    }
    if (table_.rows == 0 && (row.words > 0 || (table_.first_column == 0 && row.heads_labels())))
      return add_heading(row);
    if (row.has_stray) fail_on_stray(row);
    if (row.words > 0) return void(++word_rows_);
    if (table_.rows++ == 0) {
      first_ = row;
      table_.first_line = row.line;
      table_.columns = row.cells;
    }
    if (table_.rows == 2) second_line_ = row.line;
    if (row.cells != table_.columns) {
      is_ragged_ = true;
      fail(row, fmt::format("has {}, but line {} has {}; if the file is whole, save each array to "
                            "a file of its own",
                            counted(row.cells, "value"), first_.line, table_.columns));
    }
    if (row.ends_in_cut_number) fail(row, "is truncated within a number; dump it again");
    integers_ += row.integers;
    reals_ += row.reals();
    empty_ += row.empty;
    starting_empty_ += row.starts_empty ? 1 : 0;
    ending_empty_ += row.ends_empty ? 1 : 0;
  }

  [[nodiscard]] bool is_table() const {
    const std::uint64_t values = integers_ + reals_ + empty_;
    if (table_.rows <= mixed_rows_) return false;
    // A process's number, a step or a version is often kept in a file of its own.
    if (table_.rows <= word_rows_ - heading_rows_ || (values <= 1 && reals_ == 0)) return false;
    if (!has_table_extension(path_))
      return word_rows_ == 0 && reals_ > 0 && (values > 1 || first_non_finite_ != 0);
    // Lists of tokens or labels are often ragged, and hold no NaN.
    if (!fault_.empty() && reals_ == 0 && !contains(fault_, "empty cells")) return false;
    return values > heading_rows_ || has_extension(path_, ".csv .tsv");
  }

  static std::string describe_gap(std::uint64_t line) {
    return fmt::format("line {} lacks a value, which may stand for NaN", line);
  }

  [[nodiscard]] Survey leave_unread(Survey::Verdict verdict) const {
    Survey found{verdict};
    // A log has gaps wherever a figure was not due, but no step without any figure.
    const std::uint64_t gap = verdict == Survey::Verdict::log ? first_bare_step_ : first_gap_;
    if (first_non_finite_ != 0) {
      found.notes.push_back(
          fmt::format("it is not read as a tensor, but line {} has NaN or Inf", first_non_finite_));
    } else if (gap != 0 && (verdict != Survey::Verdict::other_text || word_rows_ == 0)) {
      found.notes.push_back("it is not read as a tensor, but " + describe_gap(gap));
    }
    return found;
  }

  void settle_columns() {
    // Pandas writes each float with a point, so below its column numbers there is no integer.
    const bool may_be_pandas = table_.delimiter != ' ' || has_extension(path_, ".csv .tsv");
    if (may_be_pandas && table_.first_column == 0 && table_.rows > 1 && first_.counts_up &&
        first_.integers == first_.cells && integers_ == first_.integers) {
      notes_.push_back(fmt::format("line {} is taken for the columns' numbers", first_.line));
      has_numbered_columns_ = true;
      table_.first_line = second_line_;
      --table_.rows;
      return;
    }
    const bool all_named = header_.cells == table_.columns + table_.first_column &&
                           header_.line != 0 && !header_.ends_empty;
    if (all_named || table_.columns < 2) return;
    if (ending_empty_ == table_.rows) {
      notes_.emplace_back("each line ends in a delimiter, which is not read as a column of NaN");
      --table_.columns;
      empty_ -= table_.rows;
    }
    if (starting_empty_ == table_.rows && table_.rows > 1) {
      fail(first_,
           "and all after it start with an empty cell, which may be NaN or a margin; write NaN as "
           "nan (na_rep='nan' in pandas), or remove the column");
    }
  }

  std::string_view path_, sample_;
  CellReader cells_;
  Table table_;
  Row header_, first_;
  std::string fault_;
  std::vector<std::string> notes_;
  std::uint64_t word_rows_ = 0, heading_rows_ = 0;
  /// Rows that are mostly numbers, among those with words.
  std::uint64_t mixed_rows_ = 0;
  std::uint64_t integers_ = 0, reals_ = 0, empty_ = 0;
  /// Counts of rows.
  std::uint64_t starting_empty_ = 0, ending_empty_ = 0;
  /// Lines, or 0.
  std::uint64_t second_line_ = 0, first_non_finite_ = 0, first_gap_ = 0, first_bare_step_ = 0;
  bool has_stray_heading_ = false, has_savetxt_row_ = false, has_numbered_columns_ = false;
  bool is_ragged_ = false;
  std::optional<bool> all_savetxt_default_;
};

}  // namespace

Survey survey(std::string_view path, const ByteRange& file) {
  std::string sample = file.bytes->open()->read(file.offset, std::min(file.size, kSampleSize));
  if (!is_utf16(sample)) return Surveyor(path, file, sample, find_delimiter(sample)).run();
  std::erase(sample.erase(0, 2), '\0');
  if (is_utf16(sample)) return {};
  const bool is_whole = file.size <= kSampleSize;
  Survey found = survey_start(path, sample, is_whole);
  if (found.verdict != Survey::Verdict::tensor) return found;
  found.fault = "it is saved as UTF-16; save it as UTF-8";
  // The rest is not searched for NaN, so it must not be passed over.
  found.is_plainly_tensor = found.is_plainly_tensor || !is_whole;
  return found;
}

Survey survey_start(std::string_view path, std::string_view start, bool is_whole) {
  if (!may_be_table(path, start)) return {};
  const std::size_t line_end = start.find_last_of("\r\n");
  if (!is_whole)
    start = start.substr(
        0, line_end != std::string_view::npos ? line_end : start.find_last_of(" \t,;"));
  return survey(path, in_memory(std::string(start)));
}

bool has_table_extension(std::string_view path) { return has_extension(path, kTableExtensions); }

bool may_be_table(std::string_view path, std::string_view head) {
  if (head.empty() || (contains(head, {"\0", 1}) && !is_utf16(head)) || suggests_tensors(path) ||
      has_extension(path, kOtherExtensions))
    return false;
  // A vocabulary may hold the words "nan" and "inf", and little else in a toy model.
  const std::string name = to_lower(base_name(path));
  constexpr std::array<std::string_view, 4> kDocuments = {"readme", "merges", "vocab", "version"};
  return std::ranges::count(kDocuments, name.substr(0, name.find('.'))) == 0 &&
         (has_table_extension(path) || is_document(head) || is_utf16(head));
}

}  // namespace numcheck::text
