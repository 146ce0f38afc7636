#pragma once

#include <iterator>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <fmt/format.h>

#include "numcheck/error.hpp"

namespace numcheck::cli {

class WriteError : public Error {
 public:
  using Error::Error;
};

/// Where a report goes. A file is replaced whole by commit(), or not at all. A closed pipe is not
/// an error; any other failure is thrown as WriteError.
class Output {
 public:
  /// Standard output if `path` is empty or "-".
  explicit Output(const std::string& path = "");
  Output(const Output&) = delete;
  Output& operator=(const Output&) = delete;
  ~Output();

  void write(std::string_view text);
  template <class... Args>
  void print(fmt::format_string<Args...> format, Args&&... args) {
    fmt::format_to(std::back_inserter(buffer_), format, std::forward<Args>(args)...);
    write("");
  }
  void commit();

  [[nodiscard]] bool is_terminal() const;

 private:
  void flush();
  [[noreturn]] void throw_failure() const;

  int descriptor_ = 1;
  std::string path_;
  std::string temporary_;
  std::string buffer_;
  bool pipe_closed_ = false;
};

/// Whether `path` is one of `files`, under any name.
bool is_among(const std::string& path, const std::vector<std::string>& files);

/// Writes a line to standard error, with control codes made visible.
void print_error(std::string_view message);

/// `text` with what a terminal would act on, and what is not UTF-8, spelled as \xNN.
std::string escape_controls(std::string_view text);

}  // namespace numcheck::cli
