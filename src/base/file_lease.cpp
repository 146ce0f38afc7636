#include "src/base/file_lease.hpp"

#include <fcntl.h>

#include <cerrno>
#include <csignal>

#include "src/base/descriptor.hpp"

namespace numcheck {

std::optional<bool> has_writer(const std::string& path) {
  // A read lease is granted only while there is none. One that comes in this moment is announced by
  // the signal, and waits for the close.
  std::signal(SIGIO, SIG_IGN);
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  if (!file) return std::nullopt;
  if (fcntl(file.get(), F_SETLEASE, F_RDLCK) == 0) return false;
  return errno == EAGAIN ? std::optional(true) : std::nullopt;
}

}  // namespace numcheck
