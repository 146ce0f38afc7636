#pragma once

// Datasets whose values lie in raw files of their own.

#include <string>

#include <hdf5.h>

namespace numcheck::hdf5 {

/// The folder that libhdf5 must look in for the dataset's raw files: its own file's if they are
/// there, and otherwise empty. Throws Error if one is missing or short, which it would read as
/// zeros.
std::string find_external_files(hid_t dataset, hid_t creation);

}  // namespace numcheck::hdf5
