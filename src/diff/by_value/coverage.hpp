#pragma once

#include "src/diff/align/pairing.hpp"

namespace numcheck {

/// Why a partial pairing does not show that the runs agree; empty if it does.
Message lack_of_coverage(const Run& ref, const Run& other, const Pairing& pairing, int threads);

/// Says so if NEW computes its last result from the partner of REF's, and that goes unchecked.
Message result_beyond_reference(const Run& ref, const Run& other, const Pairing& pairing,
                                int threads);

}  // namespace numcheck
