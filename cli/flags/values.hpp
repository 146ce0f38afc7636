#pragma once

// Flags' values. Each function throws Error on text that is not one.

#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "numcheck/dtype.hpp"

namespace numcheck::cli {

std::int64_t to_integer(std::string_view text, std::int64_t least,
                        std::int64_t most = std::numeric_limits<std::int64_t>::max());
double to_real(std::string_view text, double least,
               double most = std::numeric_limits<double>::max());
/// A tensor's name, or nothing for "none".
std::optional<std::string> to_name_or_none(const std::string& text);
DType to_dtype(std::string_view text);
DType to_float_type(std::string_view text);
std::vector<std::string_view> dtype_choices(bool only_floats);
/// The position of `text` among `choices`.
std::size_t to_choice(std::string_view text, const std::vector<std::string_view>& choices);

}  // namespace numcheck::cli
