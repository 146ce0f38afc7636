#pragma once

#include <nlohmann/json_fwd.hpp>

#include "numcheck/statistics.hpp"

namespace numcheck {

/// Reads statistics that go by the names of a scan report's. Any may be absent or null. Throws
/// Error on one of the wrong kind.
Statistics read_statistics(const nlohmann::ordered_json& object);

/// `text` with the bare words that parse_lenient_json takes put in quotes.
std::string quote_non_finite(std::string_view text);

/// Parses JSON in which numbers may also be spelled NaN, Infinity, nan or inf, as Python and
/// printf spell them. Those become strings. Throws Error on anything else.
nlohmann::ordered_json parse_lenient_json(std::string_view text);

}  // namespace numcheck
