// Each command's JSON report. schemas/ describes them.
#pragma once

#include "cli/render/json/writer.hpp"
#include "cli/render/status.hpp"
#include "numcheck/show.hpp"

namespace numcheck::cli {

void write_scan_json(JsonWriter& json, const ScanReport& report, double seconds);
void write_diff_json(JsonWriter& json, const DiffReport& report, double seconds);
void write_ls_json(JsonWriter& json, const Run& run, double seconds);
void write_show_json(JsonWriter& json, const ShowReport& report);
void write_flight_json(JsonWriter& json, const flight::Report& report, double seconds);

/// The fields of one of the report's tensors.
void write_scanned_tensor(JsonWriter& json, const ScanReport& report, std::size_t tensor);
/// The culprit's later links, if the dump says what made it.
void write_chain(JsonWriter& json, const ScanReport& report);

}  // namespace numcheck::cli
