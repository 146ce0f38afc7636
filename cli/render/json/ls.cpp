#include "cli/render/json/reports.hpp"
#include "cli/render/json/shared_fields.hpp"

namespace numcheck::cli {

void write_ls_json(JsonWriter& json, const Run& run, double seconds) {
  json.object([&] {
    write_outcome(json, "ls", status_of(run), run.errors.empty() && !run.filtered);
    write_order(json, run.order, run.order_certain(), run.order_doubt);
    json.key("summary").object([&] {
      write_size(json, run.tensors);
      json.field("seconds", seconds);
    });
    write_diagnostics(json, run.errors, run.skipped, run.notes);
    json.key("tensors").many_records(run.tensors.size(), [&](JsonWriter& record, std::size_t i) {
      const Tensor& tensor = run.tensors[i];
      write_identity(record, tensor);
      record.field("count", tensor.recorded
                                ? (*tensor.statistics).count
                                : element_count(tensor.shape) * components_in(*tensor.dtype));
    });
  });
}

}  // namespace numcheck::cli
