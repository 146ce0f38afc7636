#include "formats/containers/zarr/array.hpp"

#include <algorithm>
#include <map>
#include <utility>

#include "formats/codecs/chunk_streams.hpp"

namespace numcheck::zarr {
namespace {

/// Every thread may hold one of this size. Larger ones are decoded piece by piece, by one thread.
constexpr std::uint64_t kLargestSharedChunk = 16 << 20;
/// An array of one chunk gives other threads nothing to do, so it need not leave the cache.
constexpr std::uint64_t kLargestLoneChunk = 1 << 20;
/// A few bytes of metadata can promise any amount of fill.
constexpr std::uint64_t kMostAbsentBytes = std::uint64_t{16} << 30;
constexpr std::uint64_t kMostAbsentChunks = 4'000'000;

std::uint64_t bytes_in_chunk(const ArrayMetadata& array) {
  return checked_product(element_count(array.chunk_shape), array.element.size);
}

bool has_large_chunks(const Chunks& chunks) {
  return bytes_in_chunk(chunks.array()) >
         (chunks.count() == 1 ? kLargestLoneChunk : kLargestSharedChunk);
}

class ArrayReader final : public Reader {
 public:
  explicit ArrayReader(const Chunks& chunks)
      : chunks_(chunks), array_(chunks.array()), is_large_(has_large_chunks(chunks)) {}

  void read(const Box& box, UseBytes use) override {
    const std::size_t size = array_.element.size;
    if (element_count(box.extent) == 0) return use(values_.reserve(1));
    Box touched = box;
    for (std::size_t axis = 0; axis < box.offset.size(); ++axis) {
      const std::uint64_t length = array_.chunk_shape[axis];
      touched.offset[axis] /= length;
      touched.extent[axis] =
          (box.offset[axis] + box.extent[axis] - 1) / length + 1 - touched.offset[axis];
    }
    const std::uint64_t count = element_count(touched.extent);
    if (count == 1) return read_part(touched.offset, overlap(box, touched.offset), use);
    std::byte* values = values_.reserve(element_count(box.extent) * size);
    const Shape strides = dense_strides(box.extent, array_.order, size);
    for (std::uint64_t i = 0; i < count; ++i) {
      Shape position = unravel(i, touched.extent);
      for (std::size_t axis = 0; axis < position.size(); ++axis)
        position[axis] += touched.offset[axis];
      const Box part = overlap(box, position);
      std::byte* into = values + (dot(part.offset, strides) - dot(box.offset, strides));
      read_part(position, part, [&](const std::byte* from) {
        copy_in_order(from, dense_strides(part.extent, array_.order, size), into, strides,
                      part.extent);
      });
    }
    use(values);
  }

 private:
  struct OpenChunk {
    ChunkDecoder decoder;
    std::shared_ptr<const Source> source;
    /// Null if the chunk is absent.
    std::unique_ptr<Reader> reader;
  };

  [[nodiscard]] Box overlap(Box box, const Shape& position) const {
    for (std::size_t axis = 0; axis < position.size(); ++axis) {
      const std::uint64_t length = array_.chunk_shape[axis];
      const std::uint64_t end = box.offset[axis] + box.extent[axis];
      box.offset[axis] = std::max(box.offset[axis], position[axis] * length);
      box.extent[axis] = std::min(end - box.offset[axis], length - box.offset[axis] % length);
    }
    return box;
  }

  /// With the axes in storage order, so that whole rows are copied at once.
  void copy_in_order(const std::byte* from, const Shape& from_strides, std::byte* to,
                     const Shape& to_strides, const Shape& extent) const {
    const auto in_order = [&](const Shape& numbers) {
      Shape ordered;
      for (const std::size_t axis : array_.order) ordered.push_back(numbers[axis]);
      return ordered;
    };
    copy_strided(from, in_order(from_strides), to, in_order(to_strides), in_order(extent),
                 array_.element.size);
  }

  /// `part` lies within the chunk at `position`, and is in the array's coordinates.
  void read_part(const Shape& position, Box part, UseBytes use) {
    bool ends_chunk = true;
    for (std::size_t axis = 0; axis < position.size(); ++axis) {
      const std::uint64_t end = part.offset[axis] + part.extent[axis];
      ends_chunk = ends_chunk && (end == array_.shape[axis] || end % array_.chunk_shape[axis] == 0);
      part.offset[axis] %= array_.chunk_shape[axis];
    }
    // What `use` throws may be about another tensor.
    bool is_lent = false;
    try {
      Reader* reader = open(position).reader.get();
      if (reader == nullptr) {
        is_lent = true;
        return use(fill(element_count(part.extent)));
      }
      reader->read(part, [&](const std::byte* values) {
        is_lent = true;
        use(values);
        is_lent = false;
      });
      if (!is_large_ || !ends_chunk) return;
      reader->finish();
      open_.erase(position);
    } catch (const Error& failure) {
      open_.erase(position);
      if (is_lent) throw;
      throw Error(failure.message().at("chunk " + chunks_.key_of(position)));
    }
  }

  /// Large chunks that lie side by side stay open, each where its last box ended.
  OpenChunk& open(const Shape& position) {
    if (const auto found = open_.find(position); found != open_.end()) return found->second;
    if (!is_large_) open_.clear();
    OpenChunk& chunk = open_[position];
    const std::optional<ByteRange> packed = chunks_.find(position);
    if (!packed) return chunk;
    const std::uint64_t size = bytes_in_chunk(array_);
    std::optional<ByteRange> bytes;
    if (is_large_) bytes = streamed_chunk(*packed, array_.codecs, size);
    if (!bytes) bytes = (is_large_ ? chunk.decoder : decoder_).decode(*packed, array_.codecs, size);
    const Location location = strided_array(
        *bytes, array_.chunk_shape,
        dense_strides(array_.chunk_shape, array_.order, array_.element.size), array_.element);
    chunk.source =
        location.store->array_at(location.offset, array_.chunk_shape, array_.element.size);
    chunk.reader = chunk.source->open();
    return chunk;
  }

  const std::byte* fill(std::uint64_t count) {
    const std::uint64_t size = count * array_.element.size;
    if (fill_.empty()) fill_ = array_.fill;
    while (fill_.size() < size) fill_ += fill_;
    return reinterpret_cast<const std::byte*>(fill_.data());
  }

  const Chunks& chunks_;
  const ArrayMetadata& array_;
  bool is_large_;
  ChunkDecoder decoder_;
  std::map<Shape, OpenChunk> open_;
  Buffer values_;
  std::string fill_;
};

class ArraySource final : public Source {
 public:
  ArraySource(Chunks chunks, std::uint64_t absent) : chunks_(std::move(chunks)), absent_(absent) {}

  [[nodiscard]] std::uint64_t absent() const { return absent_; }

  [[nodiscard]] Storage storage() const override {
    const ArrayMetadata& array = chunks_.array();
    if (!has_large_chunks(chunks_)) return {.order = array.order, .chunk_shape = array.chunk_shape};
    const bool is_plain = array.codecs.empty();
    // Only then does a box in storage order lie in one piece in a chunk.
    bool has_whole_rows = true;
    for (std::size_t i = 1; i < array.order.size(); ++i) {
      const std::size_t axis = array.order[i];
      has_whole_rows = has_whole_rows && array.chunk_shape[axis] == array.shape[axis];
    }
    return {.order = array.order,
            .in_place = is_plain && has_whole_rows && array.element.swap == 0 && absent_ == 0,
            .sequential = !is_plain};
  }
  [[nodiscard]] std::unique_ptr<Reader> open() const override {
    return std::make_unique<ArrayReader>(chunks_);
  }

 private:
  Chunks chunks_;
  std::uint64_t absent_;
};

}  // namespace

std::shared_ptr<const Source> array_source(Chunks chunks, std::uint64_t absent) {
  const ArrayMetadata& array = chunks.array();
  const std::uint64_t total = checked_product(element_count(array.shape), array.element.size);
  if (absent > kMostAbsentChunks ||
      std::min(total, checked_product(absent, bytes_in_chunk(array))) > kMostAbsentBytes) {
    throw Error(Remedy::exclude,
                "the chunks that were never written are above the limit of {} GiB or {} million "
                "chunks; save it with the shape that it needs",
                kMostAbsentBytes >> 30, kMostAbsentChunks / 1'000'000);
  }
  return std::make_shared<const ArraySource>(std::move(chunks), absent);
}

std::uint64_t absent_chunks(const Tensor& tensor) {
  if (!tensor.dtype) return 0;
  const auto array = std::dynamic_pointer_cast<const ArraySource>(tensor.source());
  return array ? array->absent() : 0;
}

}  // namespace numcheck::zarr
