#include "cli/render/json/shared_fields.hpp"

#include "cli/render/text/message.hpp"

namespace numcheck::cli {

std::string_view clean_or_not(Status status) {
  if (status == Status::trouble) return "error";
  return status == Status::ok ? "clean" : "abnormal";
}

void write_outcome(JsonWriter& json, std::string_view command, Status status, bool complete) {
  json.field("schema", fmt::format("numcheck.{}/1", command));
  json.field("ok", status == Status::ok);
  json.field("complete", complete);
}

void write_diagnostics(JsonWriter& json, const std::vector<Diagnostic>& errors,
                       const std::vector<Diagnostic>& skipped, const std::vector<Message>& notes) {
  const auto write = [&](const std::vector<Diagnostic>& diagnostics, std::string_view text_field) {
    json.records(diagnostics, [&](const Diagnostic& diagnostic) {
      json.key("file").text_or_null(diagnostic.file);
      json.key("name").text_or_null(diagnostic.name);
      json.field(text_field, describe(diagnostic.reason));
    });
  };
  json.key("errors");
  write(errors, "message");
  json.key("skipped");
  write(skipped, "reason");
  json.field("notes", describe(notes));
}

void write_order(JsonWriter& json, Order order, bool certain, const Message& doubt) {
  json.field("order", name_of(order));
  json.field("order_certain", certain);
  json.key("order_doubt").text_or_null(certain ? "" : describe(doubt));
}

void write_size(JsonWriter& json, const std::vector<Tensor>& tensors) {
  json.field("files", count_files(tensors));
  json.field("tensors", tensors.size());
  json.field("bytes", count_bytes(tensors));
}

void write_identity(JsonWriter& json, const Tensor& tensor) {
  json.field("name", tensor.name);
  json.field("file", tensor.file->path);
  json.field("batch", tensor.batch);
  json.field("rank", tensor.rank);
  json.field("layer", tensor.layer);
  json.key("class").text_or_null(tensor.layer_class);
  json.field("call", tensor.call);
  json.key("role").text_or_null(name_of(tensor.role));
  json.key("dtype").text_or_null(tensor.dtype ? name_of(*tensor.dtype) : "");
  json.key("shape");
  tensor.shape_known || !tensor.shape.empty() ? json.value(tensor.shape) : json.null();
  if (!tensor.shape_known) json.field("shape_known", false);
}

void write_map(JsonWriter& json, const TensorSummary& summary) {
  json.field("shape", summary.shape);
  json.field("width", summary.width);
  json.field("rows_per_cell", summary.rows_per_cell);
  json.field("columns_per_cell", summary.columns_per_cell);
  json.key("where").text_or_null(summary.locate_bad_values());
  json.key("bad").list(summary.cells,
                       [&](const TensorSummary::Cell& cell) { json.value(cell.bad); });
  json.key("abs_max").list(summary.cells,
                           [&](const TensorSummary::Cell& cell) { json.value(cell.abs_max); });
}

}  // namespace numcheck::cli
