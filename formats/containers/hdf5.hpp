#pragma once

#include <map>
#include <string>

#include "formats/containers/container.hpp"

namespace numcheck {

/// The text of groups' attribute "name", by their paths.
using GroupNames = std::map<std::string, std::string, std::less<>>;

/// Adds the datasets of the HDF5 file that lies, as it is, in a part of the probed file.
GroupNames list_hdf5_within(const Probe& probe, const ByteRange& part, Listing& listing);

}  // namespace numcheck
