#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "formats/store/bytes.hpp"

namespace numcheck {

/// Reads a range from its start, through a buffer. Throws Error at its end.
class Cursor {
 public:
  /// `what` names the thing being read, for that error.
  Cursor(ByteRange range, std::string_view what)
      : range_(std::move(range)), what_(what), stream_(range_.bytes->open()) {}

  [[nodiscard]] std::uint64_t position() const { return start_ + at_; }
  [[nodiscard]] std::uint64_t remaining() const { return range_.size - position(); }

  /// Valid until the next call.
  std::string_view take(std::size_t size) {
    if (size > buffer_.size() - at_) refill(size);
    at_ += size;
    return std::string_view(buffer_).substr(at_ - size, size);
  }
  template <class T>
  T number() {
    return load_little<T>(take(sizeof(T)), 0);
  }
  /// Passes over `size` bytes without reading them, and returns where they are.
  ByteRange skip(std::uint64_t size);

 private:
  void refill(std::size_t size);

  ByteRange range_;
  std::string_view what_;
  std::unique_ptr<ByteStream> stream_;
  std::string buffer_;
  std::uint64_t start_ = 0;
  std::size_t at_ = 0;
};

}  // namespace numcheck
