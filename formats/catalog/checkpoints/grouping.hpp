#pragma once

#include "formats/catalog/checkpoints/contents.hpp"

namespace numcheck {

/// The number after "step", "checkpoint" or the like in a name, and that after "epoch".
Label step_in(std::string_view name);
Label epoch_in(std::string_view name);

/// Puts each file in one candidate, which gets its path and its series.
std::vector<Candidate> group_files(const std::vector<SavedFile>& files);

}  // namespace numcheck
