#pragma once

// With libver="latest", HDF5 2 gives new version numbers and encodings to things that libhdf5 1.10
// can read. This file driver shows them to that library in their older form.

#include <hdf5.h>

namespace numcheck::hdf5 {

/// Its identifier, which is negative with a newer library.
hid_t downgrading_driver();

}  // namespace numcheck::hdf5
