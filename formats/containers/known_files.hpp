#pragma once

// What is known of the files that no container reads.

#include <cstdint>
#include <string_view>

#include "numcheck/error.hpp"

namespace numcheck {

enum class Holds : std::uint8_t { tensors, no_tensors, anything };

struct FileKind {
  /// Continues "it is".
  std::string_view name;
  Holds holds = Holds::tensors;
  /// Separated by spaces. A text file is not judged by its extension.
  std::string_view extensions;
  /// Tells it by its path or by its first bytes, of which there may be none.
  bool (*matches)(std::string_view path, std::string_view head) = nullptr;
  /// How to get at its tensors.
  std::string_view remedy = "save its tensors as safetensors or .npy";

  /// The error for a file of this kind.
  [[nodiscard]] Message explain() const {
    return {fmt::format("it is {}, and was not read; {}", name, remedy), Remedy::exclude};
  }
};

/// Null if it is of no known kind.
const FileKind* find_known_kind(std::string_view path, std::string_view head);

/// Whether a file starts as a common container does. For one in an archive, which none can probe.
bool starts_container(std::string_view head);

/// Whether the name alone shows a kind that holds tensors.
bool names_unread_kind(std::string_view path);

}  // namespace numcheck
