#pragma once

#include "cli/render/text/table.hpp"

namespace numcheck::cli {

/// A row for each checkpoint, if there are several.
void write_checkpoint_grid(Table& table, const Run& run);

/// For each series, the last good checkpoint, and what is wrong with those after it.
void write_checkpoint_answer(Table& table, const Run& run);

}  // namespace numcheck::cli
