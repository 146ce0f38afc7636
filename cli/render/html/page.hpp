#pragma once

#include <string>

#include "cli/render/ci/test_suite.hpp"
#include "cli/render/json/shared_fields.hpp"
#include "numcheck/tensor_summary.hpp"

namespace numcheck::cli {

inline constexpr std::string_view kPageStart =
    "<!doctype html>\n<meta name=\"generator\" content=\"numcheck\">";
inline constexpr MapSize kPageMap = {64, 256};

/// The page is page.html, which draws all from one JSON object. `fields` adds the command's own.
void write_page(const std::string& path, const TestSuite& suite,
                FunctionRef<void(JsonWriter&)> fields, int threads);

void write_scan_page(JsonWriter& json, const ScanReport& report, int threads);
void write_diff_page(JsonWriter& json, const DiffReport& report);

}  // namespace numcheck::cli
