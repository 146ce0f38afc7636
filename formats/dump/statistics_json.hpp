#pragma once

#include "formats/codecs/lenient_json.hpp"
#include "numcheck/statistics.hpp"

namespace numcheck {

/// Reads statistics that go by the names of a scan report's. Any may be absent or null. Throws
/// Error on one of the wrong kind.
Statistics read_statistics(const nlohmann::ordered_json& object);

}  // namespace numcheck
