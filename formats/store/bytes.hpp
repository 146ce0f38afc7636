#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <string>
#include <string_view>

#include "numcheck/source.hpp"
#include "numcheck/tensor.hpp"

namespace numcheck {

/// One thread's access to some Bytes. Failures are thrown as Error.
class ByteStream {
 public:
  virtual ~ByteStream() = default;
  virtual void view(std::uint64_t offset, std::size_t size, UseBytes use) = 0;
  /// Checks what can only be checked at the end.
  virtual void finish() {}

  std::string read(std::uint64_t offset, std::size_t size);
};

/// The bytes that hold tensors: a file, or a compressed part of one.
class Bytes : public Store {
 public:
  [[nodiscard]] std::shared_ptr<const Source> array_at(std::uint64_t offset, const Shape& shape,
                                                       std::size_t size) const final;
  [[nodiscard]] virtual std::unique_ptr<ByteStream> open() const = 0;
  /// Whether going back means starting again.
  [[nodiscard]] virtual bool sequential() const { return false; }
};

/// A range of some Bytes.
struct ByteRange {
  std::shared_ptr<const Bytes> bytes;
  std::uint64_t offset = 0;
  std::uint64_t size = 0;

  /// What follows the first `start` bytes; nothing if there are not so many.
  [[nodiscard]] ByteRange from(std::uint64_t start) const {
    const std::uint64_t passed = std::min(start, size);
    return {bytes, offset + passed, size - passed};
  }
};

std::shared_ptr<const Bytes> file_bytes(std::shared_ptr<const FilePath> file);

/// The little-endian number at `offset`, which the caller has checked to lie within `bytes`.
template <class T>
T load_little(std::string_view bytes, std::size_t offset) {
  T value;
  std::memcpy(&value, bytes.data() + offset, sizeof value);
  return value;
}

}  // namespace numcheck
