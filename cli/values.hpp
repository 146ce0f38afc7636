#pragma once

// Flags' values. Each function throws Error on text that is not one.

#include <cstdint>
#include <initializer_list>
#include <limits>
#include <string_view>

#include "numcheck/dtype.hpp"

namespace numcheck::cli {

std::int64_t to_integer(std::string_view text, std::int64_t least,
                        std::int64_t most = std::numeric_limits<std::int64_t>::max());
double to_real(std::string_view text, double least,
               double most = std::numeric_limits<double>::max());
DType to_dtype(std::string_view text);
DType to_float_type(std::string_view text);
/// The position of `text` among `choices`.
std::size_t to_choice(std::string_view text, std::initializer_list<std::string_view> choices);

}  // namespace numcheck::cli
