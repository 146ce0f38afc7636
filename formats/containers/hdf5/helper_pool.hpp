#pragma once

#include <memory>

#include "formats/containers/hdf5/protocol.hpp"

namespace numcheck::hdf5 {

class Helper;

/// The use of one helper process for one request. libhdf5 runs there because it takes one call at
/// a time in a process, and because a corrupt file can crash it.
class Request {
 public:
  explicit Request(const Query& query);
  Request(const Request&) = delete;
  Request& operator=(const Request&) = delete;
  ~Request();

  /// The next reply, or nothing after the last. Throws Error if the request or the helper failed.
  std::optional<Reply> next();
  /// The values that a read has left in shared memory.
  std::byte* values(std::size_t size);

 private:
  std::unique_ptr<Helper> helper_;
  bool succeeded_ = false;
};

/// They keep files open, and would not see what has been written since.
void retire_idle_helpers();

}  // namespace numcheck::hdf5
