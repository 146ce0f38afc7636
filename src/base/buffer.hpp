#pragma once

#include <cstddef>
#include <memory>

namespace numcheck {

/// Scratch memory that only grows and is never cleared.
class Buffer {
 public:
  /// Room for `size` bytes. What it held is lost if it has to grow.
  std::byte* reserve(std::size_t size) {
    if (size > capacity_) {
      bytes_.reset();
      capacity_ = 0;
      bytes_ = std::make_unique_for_overwrite<std::byte[]>(size);
      capacity_ = size;
    }
    return bytes_.get();
  }

 private:
  std::unique_ptr<std::byte[]> bytes_;
  std::size_t capacity_ = 0;
};

}  // namespace numcheck
