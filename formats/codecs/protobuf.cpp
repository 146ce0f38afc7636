#include "formats/codecs/protobuf.hpp"

#include <protozero/pbf_reader.hpp>

#include "formats/store/file.hpp"

namespace numcheck::protobuf {
namespace {

constexpr std::size_t kLongestVarint = protozero::max_varint_length;
constexpr std::size_t kLongestText = 64 << 10;
constexpr std::size_t kReadAhead = 16 << 10;

[[noreturn]] void throw_corrupt(std::uint64_t position) {
  throw Error(Remedy::exclude,
              "the protobuf message is corrupt or cut short at byte {}; copy or export it again",
              position);
}

[[noreturn]] void throw_miscount(std::string_view fewer_or_more) {
  throw Error("it holds {} values than its shape needs; export it again", fewer_or_more);
}

/// Goes through the values of a repeated field.
class Values {
 public:
  Values(Decoder& decoder, Span message, Repeated field)
      : decoder_(decoder), message_(message), field_(field) {}

  bool at_end() {
    while (part_.size() == 0) {
      const std::optional<Field> next = decoder_.next(message_);
      if (!next) return true;
      if (next->number == field_.number)
        part_ = next->wire == field_.wire ? next->span : contents_of(*next);
    }
    return false;
  }

  /// Unless at_end().
  std::uint64_t take() {
    if (field_.wire == Wire::varint) return decoder_.next_varint(part_);
    if (part_.size() < field_.size) throw_corrupt(part_.begin);
    std::uint64_t value = 0;
    std::memcpy(&value, decoder_.peek(part_, field_.size).data(), field_.size);
    part_.begin += field_.size;
    return value;
  }

  /// The rest of the values that are stored together.
  Span take_part() { return std::exchange(part_, {}); }

 private:
  Decoder& decoder_;
  Span message_;
  Repeated field_;
  Span part_;
};

class Decoded final : public Bytes {
 public:
  Decoded(ByteRange message, Repeated field, std::uint64_t size)
      : message_(std::move(message)), field_(field), size_(size) {}

  [[nodiscard]] std::unique_ptr<ByteStream> open() const override {
    return std::make_unique<Stream>(*this);
  }
  [[nodiscard]] bool sequential() const override { return true; }

 private:
  class Stream final : public ByteStream {
   public:
    explicit Stream(const Decoded& bytes)
        : field_(bytes.field_),
          size_(bytes.size_),
          message_{0, bytes.message_.size},
          decoder_(bytes.message_) {
      restart();
    }

    void view(std::uint64_t offset, std::size_t size, UseBytes use) override {
      if (offset < end_ - kept_.size()) restart();
      // Two views may share a byte of packed values, so the last one is kept.
      kept_.erase(0, kept_.size() - (end_ - std::min(offset, end_)));
      while (end_ < offset) take();
      std::size_t filled = kept_.size();
      kept_.resize(std::max(size, filled) + sizeof(std::uint64_t));
      for (; filled < size; filled += field_.size) {
        const std::uint64_t value = take();
        std::memcpy(kept_.data() + filled, &value, sizeof value);
      }
      kept_.resize(filled);
      if (end_ >= size_ && !values_->at_end()) throw_miscount("more");
      use(reinterpret_cast<const std::byte*>(kept_.data()));
    }

   private:
    void restart() {
      values_.emplace(decoder_, message_, field_);
      kept_.clear();
      end_ = 0;
    }
    std::uint64_t take() {
      if (values_->at_end()) throw_miscount("fewer");
      end_ += field_.size;
      return values_->take();
    }

    Repeated field_;
    std::uint64_t size_;
    Span message_;
    Decoder decoder_;
    std::optional<Values> values_;
    /// The bytes that were decoded last, and where they end.
    std::string kept_;
    std::uint64_t end_ = 0;
  };

  ByteRange message_;
  Repeated field_;
  std::uint64_t size_;
};

}  // namespace

std::optional<Field> parse_field(std::string_view text) {
  try {
    protozero::pbf_reader reader(text.data(), text.size());
    if (!reader.next()) return std::nullopt;
    Field field{reader.tag(), static_cast<Wire>(reader.wire_type())};
    const char* start = reader.data().data();
    std::uint64_t size = field.wire == Wire::fixed32 ? 4 : 8;
    if (field.wire == Wire::varint) {
      field.value = reader.get_uint64();
      size = static_cast<std::uint64_t>(reader.data().data() - start);
    } else if (field.wire == Wire::bytes) {
      size = protozero::decode_varint(&start, text.data() + text.size());
      if (size > INT64_MAX) return std::nullopt;
    }
    field.span.begin = static_cast<std::uint64_t>(start - text.data());
    field.span.end = field.span.begin + size;
    return field;
  } catch (const protozero::exception&) {
    return std::nullopt;
  }
}

std::string_view Decoder::peek(Span span, std::size_t size) {
  size = std::min<std::uint64_t>(size, span.size());
  if (span.begin < window_start_ || span.begin + size > window_start_ + window_.size()) {
    window_ = stream_->read(file_.offset + span.begin,
                            std::min<std::uint64_t>(file_.size - span.begin, size + kReadAhead));
    window_start_ = span.begin;
  }
  return {window_.data() + (span.begin - window_start_), size};
}

std::optional<Field> Decoder::next(Span& message) {
  if (message.size() == 0) return std::nullopt;
  std::optional<Field> field = parse_field(peek(message, 2 * kLongestVarint));
  if (!field) throw_corrupt(file_.offset + message.begin);
  if (field->span.end > message.size())
    throw truncated("a protobuf field", field->span.end, message.size());
  field->span = {message.begin + field->span.begin, message.begin + field->span.end};
  message.begin = field->span.end;
  return field;
}

std::uint64_t Decoder::next_varint(Span& packed) {
  const std::string_view text = peek(packed, kLongestVarint);
  const char* end = text.data();
  try {
    const std::uint64_t value = protozero::decode_varint(&end, text.data() + text.size());
    packed.begin += static_cast<std::uint64_t>(end - text.data());
    return value;
  } catch (const protozero::exception&) {
    throw_corrupt(file_.offset + packed.begin);
  }
}

std::string Decoder::text(const Field& field) {
  if (contents_of(field).size() > kLongestText)
    throw Error("a name is above the limit of 64 KiB; the file is probably corrupt");
  return std::string(peek(field.span, kLongestText));
}

Span contents_of(const Field& field) {
  if (field.wire != Wire::bytes) throw_corrupt(field.span.begin);
  return field.span;
}

std::uint64_t varint_of(const Field& field) {
  if (field.wire != Wire::varint) throw_corrupt(field.span.begin);
  return field.value;
}

std::uint64_t count_values(Decoder& decoder, Span message, Repeated field) {
  std::uint64_t count = 0;
  for (Values values(decoder, message, field); !values.at_end(); values.take()) ++count;
  return count;
}

ByteRange values_of(Decoder& decoder, Span message, Repeated field, std::uint64_t size) {
  // No value is stored in less than a byte.
  if (size / field.size > message.size()) throw_miscount("fewer");
  Values values(decoder, message, field);
  if (values.at_end() != (size == 0)) throw_miscount(size == 0 ? "more" : "fewer");
  const Span first = values.take_part();
  if (field.wire == Wire::varint || !values.at_end())
    return {std::make_shared<const Decoded>(decoder.range(message), field, size), 0, size};
  if (first.size() != size) throw_miscount(first.size() < size ? "fewer" : "more");
  return decoder.range(first);
}

}  // namespace numcheck::protobuf
