#include "formats/codecs/text_encodings.hpp"

#include <array>
#include <optional>
#include <utility>

#include "formats/store/cursor.hpp"
#include "numcheck/error.hpp"
#include "src/base/buffer.hpp"

namespace numcheck {
namespace {

/// Bytes whose streams are each made from one shared description.
template <class Stream, class Description, bool Sequential = false>
class Described final : public Bytes {
 public:
  explicit Described(Description description)
      : description_(std::make_shared<const Description>(std::move(description))) {}
  [[nodiscard]] std::unique_ptr<ByteStream> open() const override {
    return std::make_unique<Stream>(description_);
  }
  [[nodiscard]] bool sequential() const override { return Sequential; }

 private:
  std::shared_ptr<const Description> description_;
};

class MemoryStream final : public ByteStream {
 public:
  explicit MemoryStream(std::shared_ptr<const std::string> bytes) : bytes_(std::move(bytes)) {}
  void view(std::uint64_t offset, std::size_t /*size*/, UseBytes use) override {
    use(reinterpret_cast<const std::byte*>(bytes_->data()) + offset);
  }

 private:
  std::shared_ptr<const std::string> bytes_;
};

class Base64Stream final : public ByteStream {
 public:
  explicit Base64Stream(const std::shared_ptr<const ByteRange>& text)
      : text_(*text), stream_(text_.bytes->open()) {}

  void view(std::uint64_t offset, std::size_t size, UseBytes use) override {
    static constexpr auto kValues = [] {
      constexpr std::string_view kDigits =
          "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
      std::array<std::uint32_t, 256> values{};
      values.fill(~0U);
      for (std::uint32_t i = 0; i < kDigits.size(); ++i)
        values.at(static_cast<std::size_t>(kDigits[i])) = i;
      values['='] = 0;
      return values;
    }();
    const std::size_t groups = (offset + size + 2) / 3 - offset / 3;
    std::byte* bytes = buffer_.reserve(3 * groups);
    std::uint32_t seen = 0;
    stream_->view(text_.offset + offset / 3 * 4, 4 * groups, [&](const std::byte* text) {
      for (std::size_t i = 0; i < groups; ++i) {
        const auto digit = [&](std::size_t k) {
          return kValues[static_cast<std::size_t>(text[4 * i + k])];
        };
        const std::uint32_t bits = digit(0) << 18 | digit(1) << 12 | digit(2) << 6 | digit(3);
        seen |= bits;
        for (std::size_t k = 0; k < 3; ++k)
          bytes[3 * i + k] = static_cast<std::byte>(bits >> (16 - 8 * k));
      }
    });
    if (seen >> 24 != 0) throw Error("its base64 text is corrupt; copy or dump the file again");
    use(bytes + offset % 3);
  }

 private:
  ByteRange text_;
  std::unique_ptr<ByteStream> stream_;
  Buffer buffer_;
};

class Latin1Stream final : public ByteStream {
 public:
  explicit Latin1Stream(const std::shared_ptr<const ByteRange>& text) : text_(*text) {}

  void view(std::uint64_t offset, std::size_t size, UseBytes use) override {
    if (!cursor_ || offset < position_) {
      cursor_.emplace(text_, "the array's text");
      position_ = 0;
    }
    while (position_ < offset) next();
    std::byte* bytes = buffer_.reserve(size);
    for (std::size_t i = 0; i < size; ++i) bytes[i] = next();
    use(bytes);
  }

 private:
  std::byte next() {
    ++position_;
    const auto lead = cursor_->number<std::uint8_t>();
    if (lead < 0x80) return std::byte{lead};
    if ((lead & 0xFE) != 0xC2)
      throw Error("the array's text is corrupt; copy or dump the file again");
    return static_cast<std::byte>(lead << 6 | (cursor_->number<std::uint8_t>() & 0x3F));
  }

  ByteRange text_;
  std::optional<Cursor> cursor_;
  std::uint64_t position_ = 0;
  Buffer buffer_;
};

}  // namespace

ByteRange in_memory(std::string bytes) {
  const std::uint64_t size = bytes.size();
  return {std::make_shared<const Described<MemoryStream, std::string>>(std::move(bytes)), 0, size};
}

ByteRange from_base64(const ByteRange& text) {
  if (text.size % 4 != 0 || text.size == 0)
    throw Error("its values are not base64; save them with a current version of the tool");
  const std::string end = text.bytes->open()->read(text.offset + text.size - 2, 2);
  const std::uint64_t padding = (end[0] == '=' ? 1 : 0) + (end[1] == '=' ? 1 : 0);
  return {std::make_shared<const Described<Base64Stream, ByteRange>>(text), 0,
          text.size / 4 * 3 - padding};
}

ByteRange from_latin1_text(ByteRange text, std::uint64_t size) {
  return {std::make_shared<const Described<Latin1Stream, ByteRange, true>>(std::move(text)), 0,
          size};
}

}  // namespace numcheck
