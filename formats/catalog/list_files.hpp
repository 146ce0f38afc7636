#pragma once

#include "formats/dump/dump.hpp"
#include "numcheck/open_run.hpp"

namespace numcheck {

/// Tells what each file is, and adds the containers' tensors to the dump in the order of the files.
/// A failure becomes the file's error.
void list_files(Dump& dump, const WhileOpen& while_open);

/// Adds a file that is to be read as headerless values.
DumpTensor& add_raw(Dump& dump, const DumpFile& file, const RawOptions& raw, bool may_share_file);

/// `given`, with the type and shape that the file's name says in place of its own.
RawOptions with_name_hints(RawOptions given, const DumpFile& file);

/// Accounts for each file that no container or layout took: as raw, an error or skipped.
void account_for_other_files(Dump& dump, const RawOptions& raw);

/// Gives a type to values whose container recorded only their size.
void assign_opaque_types(Dump& dump, const RawOptions& raw);

}  // namespace numcheck
