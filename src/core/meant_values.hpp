#pragma once

// What a key says of the loose numbers under it, which were not saved as a tensor.

#include <string_view>

namespace numcheck {

/// It leads into a run's configuration, as "hyper_parameters.betas" does.
bool names_configuration(std::string_view key);
/// It leads into a record of earlier steps, where a loss scaler leaves NaN and Inf.
bool names_log(std::string_view key);
/// An Inf there is a limit that is turned off, or where a search for the best starts.
bool means_infinity(std::string_view key);

}  // namespace numcheck
