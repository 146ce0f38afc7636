#pragma once

#include "numcheck/run.hpp"

namespace numcheck::cli {

/// The message in words, with the flags that it stands for.
std::string describe(const Message& message);
std::vector<std::string> describe(const std::vector<Message>& messages);
/// As in "file: name: reason".
std::string describe(const Diagnostic& diagnostic);

}  // namespace numcheck::cli
