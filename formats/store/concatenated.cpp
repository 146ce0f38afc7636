#include "formats/store/concatenated.hpp"

#include "src/base/buffer.hpp"

namespace numcheck {
namespace {

class Concatenated final : public Bytes {
 public:
  explicit Concatenated(std::vector<ByteRange> parts) : parts_(std::move(parts)) {
    for (const ByteRange& part : parts_) starts_.push_back(checked_sum(starts_.back(), part.size));
  }

  [[nodiscard]] std::uint64_t size() const { return starts_.back(); }
  [[nodiscard]] std::unique_ptr<ByteStream> open() const override {
    return std::make_unique<Stream>(*this);
  }

 private:
  class Stream final : public ByteStream {
   public:
    explicit Stream(const Concatenated& bytes)
        : bytes_(bytes), stream_(bytes.parts_.front().bytes->open()) {}

    void view(std::uint64_t offset, std::size_t size, UseBytes use) override {
      if (const ByteRange part = bytes_.part_from(offset); part.size >= size)
        return stream_->view(part.offset, size, use);
      std::byte* joined = buffer_.reserve(size);
      for (std::size_t done = 0; done < size;) {
        const ByteRange part = bytes_.part_from(offset + done);
        const std::size_t length = std::min<std::uint64_t>(part.size, size - done);
        stream_->view(part.offset, length,
                      [&](const std::byte* from) { std::copy_n(from, length, joined + done); });
        done += length;
      }
      use(joined);
    }

   private:
    const Concatenated& bytes_;
    std::unique_ptr<ByteStream> stream_;
    Buffer buffer_;
  };

  /// From `offset` to the end of the part that holds it.
  [[nodiscard]] ByteRange part_from(std::uint64_t offset) const {
    const auto next = std::upper_bound(starts_.begin(), starts_.end() - 1, offset);
    const auto i = static_cast<std::size_t>(next - starts_.begin()) - 1;
    return parts_[i].from(offset - starts_[i]);
  }

  std::vector<ByteRange> parts_;
  /// Of each part, and then the end of the last.
  std::vector<std::uint64_t> starts_ = {0};
};

}  // namespace

ByteRange concatenated(std::vector<ByteRange> parts) {
  auto bytes = std::make_shared<const Concatenated>(std::move(parts));
  return {bytes, 0, bytes->size()};
}

}  // namespace numcheck
