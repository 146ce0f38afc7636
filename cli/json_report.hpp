#pragma once

// The parts that the commands' JSON reports share.

#include <string_view>
#include <vector>

#include "cli/command.hpp"
#include "cli/json_writer.hpp"
#include "numcheck/run.hpp"

namespace numcheck::cli {

/// Every report starts with this, then the command's name.
inline constexpr std::string_view kReportStart = "{\n  \"schema\": \"numcheck.";

/// The `status` of scan and flight.
std::string_view clean_or_not(Status status);

void write_outcome(JsonWriter& json, std::string_view command, Status status, bool complete);
void write_omissions(JsonWriter& json, const std::vector<Omission>& errors,
                     const std::vector<Omission>& skipped, const std::vector<std::string>& notes);
void write_order(JsonWriter& json, Order order, bool certain, std::string_view doubt);
/// The fields files, tensors and bytes.
void write_size(JsonWriter& json, const std::vector<Tensor>& tensors);
/// The fields from name to shape.
void write_identity(JsonWriter& json, const Tensor& tensor);

}  // namespace numcheck::cli
