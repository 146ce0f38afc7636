#pragma once

#include <cstddef>
#include <span>

#include <hdf5.h>

namespace numcheck::hdf5 {

/// Undoes one filter. Returns the size of the result, or 0 if the input is corrupt or the result
/// does not fit. `parameters` are the filter's own, from the dataset.
using Decode = std::size_t (*)(std::span<const std::byte> in, std::span<std::byte> out,
                               std::span<const unsigned> parameters);

/// Null unless it is a filter that numcheck decodes itself.
Decode decoder_for(H5Z_filter_t filter);

/// Gives libhdf5 the filters of those that it lacks, for pipelines that mix them with its own.
void register_filters();

/// Such as "blosc", for messages; empty if unknown.
const char* filter_name(H5Z_filter_t filter);

}  // namespace numcheck::hdf5
