#pragma once

#include <string>

namespace numcheck::cli {

/// The text of --version.
std::string describe_version();

}  // namespace numcheck::cli
