#pragma once

// With libver="latest", HDF5 2 gives new version numbers and encodings to things that libhdf5 1.10
// can read. This file driver shows them to that library in their older form.

#include <hdf5.h>

namespace numcheck::hdf5 {

/// Makes a file access property list use the driver. It does nothing with a newer library.
void downgrade_with(hid_t access);

/// Whether the file that holds `object` is read through it.
bool is_downgraded(hid_t object);

}  // namespace numcheck::hdf5
