#include "formats/store/cursor.hpp"

#include <algorithm>

#include "formats/store/file.hpp"

namespace numcheck {

void Cursor::refill(std::size_t size) {
  constexpr std::uint64_t kReadAhead = 16 << 10;
  if (size > remaining()) throw truncated(what_, position() + size, range_.size);
  buffer_.erase(0, at_);
  start_ += std::exchange(at_, 0);
  const std::uint64_t end = start_ + buffer_.size();
  buffer_ += stream_->read(range_.offset + end, std::min(range_.size - end, size + kReadAhead));
}

ByteRange Cursor::skip(std::uint64_t size) {
  if (size > remaining()) throw truncated(what_, size, remaining());
  ByteRange passed{range_.bytes, range_.offset + position(), size};
  if (size <= buffer_.size() - at_) {
    at_ += size;
  } else {
    start_ = position() + size;
    at_ = 0;
    buffer_.clear();
  }
  return passed;
}

}  // namespace numcheck
