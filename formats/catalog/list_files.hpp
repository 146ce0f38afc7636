#pragma once

#include "formats/dump/dump.hpp"
#include "numcheck/open_run.hpp"

namespace numcheck {

/// Tells what each file is, and adds the containers' tensors to the dump in the order of the files.
/// A failure becomes the file's error.
void list_files(Dump& dump, const WhileOpen& while_open);

}  // namespace numcheck
