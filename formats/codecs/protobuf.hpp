#pragma once

// Protocol Buffers, read a field at a time so that a message of any size needs little memory.

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "formats/store/bytes.hpp"

namespace numcheck::protobuf {

enum class Wire : std::uint8_t { varint = 0, fixed64 = 1, bytes = 2, fixed32 = 5 };

/// A part of a file.
struct Span {
  std::uint64_t begin = 0, end = 0;

  [[nodiscard]] std::uint64_t size() const { return end - begin; }
};

struct Field {
  std::uint32_t number = 0;
  Wire wire = Wire::varint;
  /// Of a varint.
  std::uint64_t value = 0;
  /// Where its value lies, after its tag and any length.
  Span span;
};

/// The field that starts `text`, with a span that may reach past its end. Absent if `text` starts
/// with something else, or ends too soon to tell.
std::optional<Field> parse_field(std::string_view text);

/// Reads the messages of one file. Failures are thrown as Error.
class Decoder {
 public:
  explicit Decoder(ByteRange file) : file_(std::move(file)), stream_(file_.bytes->open()) {}

  /// Takes the first field off `message`. Absent at its end.
  std::optional<Field> next(Span& message);
  /// Takes the first varint off `packed`.
  std::uint64_t next_varint(Span& packed);
  /// For a name, or other text of at most 64 KiB.
  std::string text(const Field& field);
  [[nodiscard]] ByteRange range(Span span) const {
    return {file_.bytes, file_.offset + span.begin, span.size()};
  }
  /// The first `size` bytes of `span`, or all if it has fewer. Valid until the next call.
  std::string_view peek(Span span, std::size_t size);

 private:
  ByteRange file_;
  std::unique_ptr<ByteStream> stream_;
  std::string window_;
  std::uint64_t window_start_ = 0;
};

/// These throw Error if the field is of another kind.
Span contents_of(const Field& field);
std::uint64_t varint_of(const Field& field);

/// A repeated field of numbers. It may be packed or not, and may come in any number of parts.
struct Repeated {
  std::uint32_t number;
  /// That of one value.
  Wire wire;
  /// The bytes to give each value. A varint loses those above.
  std::uint8_t size;
};

/// How many values the field has in `message`.
std::uint64_t count_values(Decoder& decoder, Span message, Repeated field);

/// The field's values, end to end. If they are not `size` bytes in all, this or reading them throws
/// Error.
ByteRange values_of(Decoder& decoder, Span message, Repeated field, std::uint64_t size);

}  // namespace numcheck::protobuf
