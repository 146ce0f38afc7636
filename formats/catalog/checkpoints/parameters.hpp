#pragma once

#include "formats/catalog/checkpoints/contents.hpp"

namespace numcheck {

/// Adds to Run::parameters. PyTorch numbers the parameters in whatever order its optimizer was
/// given them, so a position alone names none.
void name_parameters(const Candidate& candidate, Run& run);

}  // namespace numcheck
