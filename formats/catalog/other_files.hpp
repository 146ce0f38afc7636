#pragma once

#include "formats/dump/dump.hpp"
#include "numcheck/open_run.hpp"

namespace numcheck {

/// Adds a file that cannot be read, or not past the entries that it has given.
void add_unreadable(Dump& dump, const DumpFile& file, Message error, bool has_entries = false);

/// Accounts for each file that no container or layout took: as raw, an error or skipped.
/// `named` are the paths that the user gave.
void account_for_other_files(Dump& dump, const std::vector<std::string>& named,
                             const OpenOptions& options);

/// Gives a type to values whose container recorded only their size, or that were saved as integers
/// because NumPy lacks their type.
void assign_opaque_types(Dump& dump, const RawOptions& raw);

}  // namespace numcheck
