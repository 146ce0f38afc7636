#pragma once

// The parts that the commands' JSON reports share.

#include <string_view>
#include <vector>

#include "cli/render/json/writer.hpp"
#include "cli/render/status.hpp"
#include "numcheck/run.hpp"

namespace numcheck::cli {

/// Every report starts with this, then the command's name.
inline constexpr std::string_view kReportStart = "{\n  \"schema\": \"numcheck.";

/// The `status` of scan and flight.
std::string_view clean_or_not(Status status);

void write_outcome(JsonWriter& json, std::string_view command, Status status, bool complete);
void write_diagnostics(JsonWriter& json, const std::vector<Diagnostic>& errors,
                       const std::vector<Diagnostic>& skipped, const std::vector<Message>& notes);
void write_order(JsonWriter& json, Order order, bool certain, const Message& doubt);
/// The fields files, tensors and bytes.
void write_size(JsonWriter& json, const std::vector<Tensor>& tensors);
/// The fields from name to shape.
void write_identity(JsonWriter& json, const Tensor& tensor);
/// The fields of a summary's map, as in the page and in the JSON of show.
void write_map(JsonWriter& json, const TensorSummary& summary);

}  // namespace numcheck::cli
