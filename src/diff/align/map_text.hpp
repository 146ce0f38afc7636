#pragma once

#include <string_view>

namespace numcheck {

/// The first line of a saved map, by which it is known under any file name.
inline constexpr std::string_view kMapFileTitle = "# A numcheck map, in TOML.";

}  // namespace numcheck
