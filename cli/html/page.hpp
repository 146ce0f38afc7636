#pragma once

#include <optional>
#include <string>

#include "cli/ci_formats.hpp"
#include "cli/json_writer.hpp"
#include "numcheck/portrait.hpp"

namespace numcheck::cli {

inline constexpr std::string_view kPageStart =
    "<!doctype html>\n<meta name=\"generator\" content=\"numcheck\">";
inline constexpr MapSize kPageMap = {64, 256};

/// The page is page.html, which draws all from one JSON object. `fields` adds the command's own.
void write_page(const std::string& path, const Verdicts& verdicts,
                FunctionRef<void(JsonWriter&)> fields, int threads);

/// The fields of a portrait's map, as in the page and in the JSON of show.
void write_map(JsonWriter& json, const Portrait& portrait);

}  // namespace numcheck::cli
