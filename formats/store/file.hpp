#pragma once

#include <sys/stat.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

#include "numcheck/error.hpp"
#include "numcheck/source.hpp"
#include "numcheck/tensor.hpp"
#include "src/base/descriptor.hpp"

namespace numcheck {

/// A file open for reading. Failures are thrown as Error.
class File {
 public:
  explicit File(const std::string& path);
  explicit File(Descriptor descriptor) : descriptor_(std::move(descriptor)) {}

  /// Keeps the thread's last few files open, since a container's tensors are read one by one.
  static std::shared_ptr<const File> shared(const std::shared_ptr<const FilePath>& path);

  [[nodiscard]] struct stat status() const;
  void read(std::uint64_t offset, std::size_t size, std::byte* into) const;
  [[nodiscard]] std::string read(std::uint64_t offset, std::size_t size) const;
  /// Lends a range through a mapping. Throws afterwards if the file shrank under it.
  void map(std::uint64_t offset, std::size_t size, UseBytes use) const;

 private:
  Descriptor descriptor_;
};

/// The cause and remedy for a failed system call on a path.
Message explain_errno(int error);

/// The error for data that ends early. `what` is the part that needs the bytes.
Error truncated(std::string_view what, std::uint64_t needed, std::uint64_t present);

}  // namespace numcheck
