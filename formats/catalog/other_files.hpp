#pragma once

#include "formats/dump/dump.hpp"
#include "numcheck/open_run.hpp"

namespace numcheck {

/// Adds a file that cannot be read, or not past the entries that it has given.
void add_unreadable(Dump& dump, const DumpFile& file, Message error, bool has_entries = false);

/// Accounts for each file that no container or layout took: as raw, an error or skipped.
void account_for_other_files(Dump& dump, const RawOptions& raw);

/// Gives a type to values whose container recorded only their size.
void assign_opaque_types(Dump& dump, const RawOptions& raw);

}  // namespace numcheck
