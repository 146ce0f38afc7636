#pragma once

#include "formats/dump/dump.hpp"
#include "numcheck/open_run.hpp"

namespace numcheck {

/// Adds a file that is to be read as headerless values.
DumpTensor& add_raw(Dump& dump, const DumpFile& file, const RawOptions& raw, bool may_share_file);

/// `given`, with the type and shape that the file's name says in place of its own.
RawOptions with_name_hints(RawOptions given, const DumpFile& file);

}  // namespace numcheck
