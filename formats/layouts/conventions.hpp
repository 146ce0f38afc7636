#pragma once

// Other tools' ways of naming files. Each recognises its own files and leaves the rest alone.

#include <array>

#include "formats/dump/dump.hpp"
#include "numcheck/open_run.hpp"

namespace numcheck {

void read_sglang(Dump& dump, const RawOptions& raw);
void read_qnn(Dump& dump, const RawOptions& raw);
void read_checkpoints(Dump& dump, const RawOptions& raw);

inline constexpr std::array kConventions = {read_sglang, read_qnn, read_checkpoints};

}  // namespace numcheck
