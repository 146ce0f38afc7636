#pragma once

// What a key says of the loose numbers under it, which were not saved as a tensor.

#include <string>
#include <string_view>

namespace numcheck {

/// It leads into a run's configuration, as "hyper_parameters.betas" does.
bool names_configuration(std::string_view key);
/// It leads into a record of earlier steps, where a loss scaler leaves NaN and Inf.
bool names_log(std::string_view key);
/// An Inf there is a limit that is turned off, or where a search for the best starts.
bool means_infinity(std::string_view key);
/// For an attribute of HDF5 or Zarr that holds NaN or Inf.
bool is_meant_attribute(std::string_view name, bool has_nan);
/// What the names of an object's attributes start with.
std::string attributes_of(std::string_view object);

}  // namespace numcheck
