#include "formats/codecs/converted.hpp"

#include <utility>

#include "src/base/buffer.hpp"

namespace numcheck {
namespace {

class Converted final : public Source {
 public:
  Converted(std::shared_ptr<const Source> inner, std::size_t size, Convert convert)
      : inner_(std::move(inner)), size_(size), convert_(std::move(convert)) {}

  [[nodiscard]] Storage storage() const override {
    Storage storage = inner_->storage();
    storage.in_place = false;
    return storage;
  }
  [[nodiscard]] std::unique_ptr<Reader> open() const override {
    return std::make_unique<Converter>(*this);
  }

 private:
  class Converter final : public Reader {
   public:
    explicit Converter(const Converted& source) : source_(source), inner_(source.inner_->open()) {}

    void read(const Box& box, UseBytes use) override {
      const std::uint64_t count = element_count(box.extent);
      std::byte* values = buffer_.reserve(count * source_.size_);
      inner_->read(box, [&](const std::byte* stored) { source_.convert_(stored, count, values); });
      use(values);
    }
    void finish() override { inner_->finish(); }

   private:
    const Converted& source_;
    std::unique_ptr<Reader> inner_;
    Buffer buffer_;
  };

  std::shared_ptr<const Source> inner_;
  std::size_t size_;
  Convert convert_;
};

}  // namespace

std::shared_ptr<const Source> converted(std::shared_ptr<const Source> source, std::size_t size,
                                        Convert convert) {
  return std::make_shared<const Converted>(std::move(source), size, std::move(convert));
}

}  // namespace numcheck
