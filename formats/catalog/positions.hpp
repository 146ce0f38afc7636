#pragma once

#include <vector>

#include "formats/dump/dump.hpp"
#include "formats/names/labels.hpp"

namespace numcheck {

/// Takes the leading numbers of names such as 0007_fc1 out of `names` and into DumpTensor::index,
/// if they are positions. They are not when most names lack one, or two layers share one.
void take_positions(std::vector<DumpTensor>& found, std::vector<LabelledPath>& names, int threads);

}  // namespace numcheck
