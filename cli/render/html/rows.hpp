#pragma once

#include "cli/render/json/writer.hpp"
#include "cli/render/text/table.hpp"

namespace numcheck::cli {

/// What the rows of every command's page have. Absent fields are left out, to keep it small.
inline void start_row(JsonWriter& json, const Tensor& tensor, bool is_bad, bool is_charted) {
  json.field("name", escape_controls(display_name(tensor)));
  json.field("layer", escape_controls(tensor.layer));
  if (tensor.batch) json.field("batch", tensor.batch);
  if (tensor.rank) json.field("rank", tensor.rank);
  json.field("bad", is_bad);
  json.field("charted", is_charted || is_bad);
}

}  // namespace numcheck::cli
