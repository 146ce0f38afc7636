#include "src/core/joined.hpp"

#include <algorithm>
#include <functional>
#include <map>

#include "numcheck/error.hpp"
#include "src/base/buffer.hpp"
#include "src/core/box_index.hpp"

namespace numcheck {
namespace {

Shape relative_to(Shape position, const Shape& origin) {
  std::ranges::transform(position, origin, position.begin(), std::minus{});
  return position;
}

std::vector<Box> boxes_of(const std::vector<Chunk>& chunks) {
  std::vector<Box> boxes;
  std::ranges::transform(chunks, std::back_inserter(boxes), &Chunk::box);
  return boxes;
}

class Joined final : public Source {
 public:
  Joined(std::vector<Chunk> chunks, std::size_t size)
      : chunks_(std::move(chunks)), index_(boxes_of(chunks_)), size_(size) {
    constexpr std::uint64_t kSmallChunk = 256 << 10;
    const Shape& extent = chunks_.front().box.extent;
    storage_.order = c_order(extent.size());
    storage_.sequential = std::ranges::any_of(
        chunks_, [](const Chunk& chunk) { return chunk.source->storage().sequential; });
    // Boxes that cut across many small chunks would open each of them again and again.
    if (!storage_.sequential && element_count(extent) <= kSmallChunk / size)
      storage_.chunk_shape = extent;
  }

  [[nodiscard]] Storage storage() const override { return storage_; }
  [[nodiscard]] std::unique_ptr<Reader> open() const override {
    return std::make_unique<Joiner>(*this);
  }

  [[nodiscard]] bool has_overlaps() const {
    return std::ranges::any_of(chunks_, [&](const Chunk& chunk) {
      std::size_t overlapping = 0;
      index_.for_each_overlapping(chunk.box, [&](std::size_t) { ++overlapping; });
      return overlapping > 1;
    });
  }

 private:
  class Joiner final : public Reader {
   public:
    explicit Joiner(const Joined& source) : source_(source) {}

    void read(const Box& box, UseBytes use) override {
      const Shape strides = c_strides(box.extent, source_.size_);
      std::byte* values = buffer_.reserve(element_count(box.extent) * source_.size_);
      source_.index_.for_each_overlapping(box, [&](std::size_t i) {
        const Box& own = source_.chunks_[i].box;
        const Box part = *overlap(box, own);
        copy_part(i, {relative_to(part.offset, own.offset), part.extent},
                  values + dot(relative_to(part.offset, box.offset), strides), strides);
      });
      use(values);
    }

    void finish() override {
      for (const auto& [chunk, reader] : streams_) reader->finish();
    }

   private:
    void copy_part(std::size_t i, const Box& part, std::byte* to, const Shape& strides) {
      const Chunk& chunk = source_.chunks_[i];
      const Storage storage = chunk.source->storage();
      auto kept = streams_.extract(i);
      std::unique_ptr<Reader> reader = kept ? std::move(kept.mapped()) : chunk.source->open();
      reader->read(part, [&](const std::byte* from) {
        copy_strided(from, dense_strides(part.extent, storage.order, source_.size_), to, strides,
                     part.extent, source_.size_);
      });
      // Each holds a file open, so only a stream's is kept, and only until its end.
      if (!storage.sequential) return;
      const bool is_at_end = relative_to(chunk.box.extent, part.extent) == part.offset;
      is_at_end ? reader->finish() : void(streams_[i] = std::move(reader));
    }

    const Joined& source_;
    std::map<std::size_t, std::unique_ptr<Reader>> streams_;
    Buffer buffer_;
  };

  std::vector<Chunk> chunks_;
  BoxIndex index_;
  std::size_t size_;
  Storage storage_;
};

bool lies_within(const Box& box, const Shape& shape) {
  if (box.offset.size() != shape.size() || box.extent.size() != shape.size()) return false;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (checked_sum(box.offset[axis], box.extent[axis]) > shape[axis]) return false;
  }
  return true;
}

}  // namespace

std::shared_ptr<const Source> joined(std::vector<Chunk> chunks, const Shape& shape,
                                     std::size_t size) {
  if (chunks.size() == 1 && chunks.front().box.extent == shape) return chunks.front().source;
  if (element_count(shape) > 0)
    std::erase_if(chunks, [](const Chunk& chunk) { return element_count(chunk.box.extent) == 0; });
  std::uint64_t covered = 0;
  for (const Chunk& chunk : chunks) covered = checked_sum(covered, element_count(chunk.box.extent));
  if (!chunks.empty() && covered == element_count(shape) &&
      std::ranges::all_of(chunks,
                          [&](const Chunk& chunk) { return lies_within(chunk.box, shape); })) {
    auto whole = std::make_shared<const Joined>(std::move(chunks), size);
    if (covered == 0 || !whole->has_overlaps()) return whole;
  }
  throw Error(
      "its chunks do not cover shape {} exactly; some rank's part is probably missing, so save it "
      "again",
      to_string(shape));
}

}  // namespace numcheck
