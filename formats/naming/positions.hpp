#pragma once

#include <vector>

#include "formats/dump.hpp"
#include "formats/naming/labels.hpp"

namespace numcheck {

/// Takes the leading numbers of names such as 0007_fc1 out of `names` and into Found::index, if
/// they are positions. They are not when most names lack one, or two layers share one.
void take_positions(std::vector<Found>& found, std::vector<Labelled>& names, int threads);

}  // namespace numcheck
