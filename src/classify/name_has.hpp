#pragma once

#include <re2/re2.h>

#include "numcheck/tensor.hpp"

namespace numcheck {

inline bool name_has(const Tensor& tensor, const RE2& pattern) {
  const std::string_view name = tensor.name;
  return RE2::PartialMatch({name.data(), name.size()}, pattern);
}

}  // namespace numcheck
