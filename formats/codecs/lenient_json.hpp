#pragma once

#include <nlohmann/json.hpp>

#include "numcheck/dtype.hpp"

namespace numcheck {

/// NaN, inf or Infinity in any letter case, with or without a sign.
std::optional<Number> parse_non_finite(std::string_view text);

/// `text` with the bare words that parse_lenient_json takes put in quotes.
std::string quote_non_finite(std::string_view text);

/// Parses JSON in which numbers may also be spelled NaN, Infinity, nan or inf, as Python and
/// printf spell them. Those become strings. Throws Error on anything else.
nlohmann::ordered_json parse_lenient_json(std::string_view text);

}  // namespace numcheck
