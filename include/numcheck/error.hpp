#pragma once

#include <stdexcept>
#include <utility>

#include <fmt/format.h>

namespace numcheck {

/// Trouble that the user can act on. The message gives the cause, then the remedy; whoever
/// catches it adds the file.
class Error : public std::runtime_error {
 public:
  template <class... Args>
  explicit Error(fmt::format_string<Args...> format, Args&&... args)
      : std::runtime_error(fmt::format(format, std::forward<Args>(args)...)) {}
};

}  // namespace numcheck
