// Each field is a tag, which says how wide it is, and then its value in that width.

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <span>
#include <utility>

#include "numcheck/statistics.hpp"

namespace numcheck {
namespace {

enum class Tag : std::uint8_t { absent, zero, narrow, medium, wide };

constexpr std::size_t kTags = 24;
/// x87's long double is padded.
constexpr std::size_t kNumberSize = std::numeric_limits<Number>::digits == 64 ? 10 : sizeof(Number);

constexpr std::array kCounts = {
    &Statistics::count,     &Statistics::nan,      &Statistics::pos_inf,
    &Statistics::neg_inf,   &Statistics::zero,     &Statistics::subnormal,
    &Statistics::saturated, &Statistics::overflow, &Statistics::underflow};
constexpr std::array kNumbers = {&Statistics::min,
                                 &Statistics::max,
                                 &Statistics::abs_min,
                                 &Statistics::abs_max,
                                 &Statistics::abs_min_nonzero,
                                 &Statistics::mean,
                                 &Statistics::std,
                                 &Statistics::l2};

class Packer {
 public:
  void put_count(Count count) {
    if (count.value_or(0) == 0) return tag(count ? Tag::zero : Tag::absent);
    if (*count <= UINT16_MAX) return put(Tag::narrow, static_cast<std::uint16_t>(*count));
    *count <= UINT32_MAX ? put(Tag::medium, static_cast<std::uint32_t>(*count))
                         : put(Tag::wide, *count);
  }

  void put_number(Number number) {
    if (!is_known(number)) return tag(Tag::absent);
    if (number == 0 && !std::signbit(number)) return tag(Tag::zero);
    if (static_cast<float>(number) == number) return put(Tag::narrow, static_cast<float>(number));
    if (static_cast<double>(number) == number) return put(Tag::medium, static_cast<double>(number));
    put(Tag::wide, number, kNumberSize);
  }

  std::unique_ptr<std::byte[]> finish(const std::vector<SampleStatistics>& samples) {
    const std::span<const std::byte> tail = std::as_bytes(std::span(samples));
    auto bytes = std::make_unique_for_overwrite<std::byte[]>(size_ + tail.size());
    std::copy_n(fields_.begin(), size_, bytes.get());
    std::ranges::copy(tail, bytes.get() + size_);
    return bytes;
  }

 private:
  void tag(Tag tag) {
    fields_[tags_ / 2] |= static_cast<std::byte>(tag) << (tags_ % 2 * 4);
    ++tags_;
  }

  void put(Tag width, auto value, std::size_t size = 0) {
    tag(width);
    std::memcpy(&fields_[size_], &value, sizeof value);
    size_ += size == 0 ? sizeof value : size;
  }

  std::array<std::byte, kTags*(1 + sizeof(Number))> fields_ = {};
  std::size_t tags_ = 0, size_ = kTags / 2;
};

class Unpacker {
 public:
  explicit Unpacker(const std::byte* bytes) : start_(bytes), next_(bytes + kTags / 2) {}

  Count count() {
    switch (tag()) {
      case Tag::absent: return std::nullopt;
      case Tag::zero: return 0;
      case Tag::narrow: return take<std::uint16_t>();
      case Tag::medium: return take<std::uint32_t>();
      default: return take<std::uint64_t>();
    }
  }

  Number number() {
    switch (tag()) {
      case Tag::absent: return kUnknown;
      case Tag::zero: return 0;
      case Tag::narrow: return take<float>();
      case Tag::medium: return take<double>();
      default: return take<Number>(kNumberSize);
    }
  }

  template <class Value>
  Value take(std::size_t size = sizeof(Value)) {
    Value value{};
    std::memcpy(&value, std::exchange(next_, next_ + size), size);
    return value;
  }

 private:
  Tag tag() {
    const std::byte pair = start_[tags_ / 2];
    return static_cast<Tag>(pair >> (tags_++ % 2 * 4) & std::byte{15});
  }

  const std::byte* start_;
  const std::byte* next_;
  std::size_t tags_ = 0;
};

}  // namespace

PackedStatistics::PackedStatistics(const Statistics& statistics) {
  static_assert(kCounts.size() + kNumbers.size() + FirstPositions::kLocated.size() + 3 == kTags);
  Packer packer;
  for (const auto count : kCounts) packer.put_count(statistics.*count);
  for (const auto number : kNumbers) packer.put_number(statistics.*number);
  for (const Flaw flaw : FirstPositions::kLocated) {
    const std::uint64_t first = statistics.first[flaw];
    packer.put_count(first == kNowhere ? Count() : first);
  }
  packer.put_count(std::bit_cast<std::uint8_t>(statistics.uncounted));
  packer.put_number(statistics.resolution);
  packer.put_count(statistics.samples.size());
  bytes_ = packer.finish(statistics.samples);
}

Statistics PackedStatistics::operator*() const {
  Statistics statistics;
  if (!bytes_) return statistics;
  Unpacker unpacker(bytes_.get());
  for (const auto count : kCounts) statistics.*count = unpacker.count();
  for (const auto number : kNumbers) statistics.*number = unpacker.number();
  for (const Flaw flaw : FirstPositions::kLocated)
    statistics.first[flaw] = unpacker.count().value_or(kNowhere);
  statistics.uncounted = std::bit_cast<FlawSet>(static_cast<std::uint8_t>(*unpacker.count()));
  statistics.resolution = static_cast<float>(unpacker.number());
  statistics.samples.resize(*unpacker.count());
  for (SampleStatistics& sample : statistics.samples) sample = unpacker.take<SampleStatistics>();
  return statistics;
}

}  // namespace numcheck
