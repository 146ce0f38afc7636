#pragma once

#include "numcheck/error.hpp"

namespace numcheck::gpu {

/// A failure of the device. Unlike an Error it is no one tensor's, and ends the command.
class DeviceError : public Error {
 public:
  using Error::Error;
};

}  // namespace numcheck::gpu
