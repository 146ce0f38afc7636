#pragma once

// Other tools' files that do a manifest's job: they list tensors in order, or give their
// statistics.

#include <string>

#include "formats/layouts/manifest_file.hpp"

namespace numcheck {

struct Describer {
  /// Whether to try a file. `alone` says that no file of the dump is named as tensor files are.
  bool (*may_be)(std::string_view path, bool alone);
  /// Absent if the file turns out to be something else. Throws Error.
  std::optional<ManifestFile> (*read)(const std::string& path);
};

extern const Describer kMsprobe;
extern const Describer kModelDebugger;
extern const Describer kPaddleLog;
extern const Describer kOverflowLog;

/// Whether a file could be a job's captured output.
bool may_be_log(std::string_view path);

/// All of `text` as a number, which may be nan or inf.
std::optional<Number> parse_real(std::string_view text);

/// Statistics from extremes that were taken over all values, so that NaN or Inf shows in them.
Statistics from_extremes(Number min, Number max);

/// Sets a line's layer, role and name. `ending` is as in "input[0]".
void name_line(ManifestLine& line, const std::string& layer, Role role, std::string_view ending);

}  // namespace numcheck
