#pragma once

#include <string>
#include <string_view>

#include "numcheck/tensor.hpp"

namespace numcheck {

/// A path and a key, less the parts that gave their batch and rank.
struct LabelledPath {
  std::string stem;
  std::string key;
  Label batch;
  Label rank;
};

LabelledPath take_labels(std::string_view stem, std::string_view key);

/// Erases a part of `text` with the separator that joined it to the rest.
void erase_part(std::string& text, std::size_t begin, std::size_t end);

}  // namespace numcheck
