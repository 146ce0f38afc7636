#include "src/core/joined.hpp"

#include <algorithm>
#include <functional>
#include <optional>
#include <utility>

#include "numcheck/error.hpp"
#include "src/base/buffer.hpp"

namespace numcheck {
namespace {

std::optional<Box> overlap(const Box& a, const Box& b) {
  for (std::size_t axis = 0; axis < a.offset.size(); ++axis) {
    if (a.offset[axis] >= b.offset[axis] + b.extent[axis] ||
        b.offset[axis] >= a.offset[axis] + a.extent[axis])
      return std::nullopt;
  }
  Box both = a;
  for (std::size_t axis = 0; axis < a.offset.size(); ++axis) {
    both.offset[axis] = std::max(a.offset[axis], b.offset[axis]);
    both.extent[axis] = std::min(a.offset[axis] + a.extent[axis], b.offset[axis] + b.extent[axis]) -
                        both.offset[axis];
  }
  return both;
}

Shape relative_to(Shape position, const Shape& origin) {
  std::ranges::transform(position, origin, position.begin(), std::minus{});
  return position;
}

class Joined final : public Source {
 public:
  Joined(std::vector<Chunk> chunks, std::size_t size) : chunks_(std::move(chunks)), size_(size) {}

  [[nodiscard]] Storage storage() const override {
    return {.order = c_order(chunks_.front().box.extent.size()),
            .sequential = std::ranges::any_of(
                chunks_, [](const Chunk& chunk) { return chunk.source->storage().sequential; })};
  }
  [[nodiscard]] std::unique_ptr<Reader> open() const override {
    return std::make_unique<Joiner>(*this);
  }

 private:
  class Joiner final : public Reader {
   public:
    explicit Joiner(const Joined& source) : source_(source), readers_(source.chunks_.size()) {}

    void read(const Box& box, UseBytes use) override {
      const std::size_t size = source_.size_;
      const Shape strides = c_strides(box.extent, size);
      std::byte* values = buffer_.reserve(element_count(box.extent) * size);
      for (std::size_t i = 0; i < readers_.size(); ++i) {
        const Chunk& chunk = source_.chunks_[i];
        const std::optional<Box> part = overlap(box, chunk.box);
        if (!part) continue;
        if (!readers_[i]) readers_[i] = chunk.source->open();
        readers_[i]->read(
            {relative_to(part->offset, chunk.box.offset), part->extent},
            [&](const std::byte* from) {
              copy_strided(from, dense_strides(part->extent, chunk.source->storage().order, size),
                           values + dot(relative_to(part->offset, box.offset), strides), strides,
                           part->extent, size);
            });
        // Each holds a file open, so only a stream's is kept.
        if (!chunk.source->storage().sequential) readers_[i].reset();
      }
      use(values);
    }

    void finish() override {
      for (const auto& reader : readers_) {
        if (reader) reader->finish();
      }
    }

   private:
    const Joined& source_;
    std::vector<std::unique_ptr<Reader>> readers_;
    Buffer buffer_;
  };

  std::vector<Chunk> chunks_;
  std::size_t size_;
};

}  // namespace

std::shared_ptr<const Source> joined(std::vector<Chunk> chunks, const Shape& shape,
                                     std::size_t size) {
  if (chunks.size() == 1 && chunks.front().box.extent == shape) return chunks.front().source;
  if (element_count(shape) > 0)
    std::erase_if(chunks, [](const Chunk& chunk) { return element_count(chunk.box.extent) == 0; });
  std::uint64_t covered = 0;
  bool fit = !chunks.empty();
  for (std::size_t i = 0; i < chunks.size() && fit; ++i) {
    const Box& box = chunks[i].box;
    fit = box.offset.size() == shape.size() && box.extent.size() == shape.size();
    for (std::size_t axis = 0; fit && axis < shape.size(); ++axis)
      fit = checked_sum(box.offset[axis], box.extent[axis]) <= shape[axis];
    for (std::size_t k = 0; fit && k < i; ++k) fit = !overlap(box, chunks[k].box);
    covered = checked_sum(covered, element_count(box.extent));
  }
  if (!fit || covered != element_count(shape)) {
    throw Error(
        "its chunks do not cover shape {} exactly; some rank's part is probably missing, so save "
        "it again",
        to_string(shape));
  }
  return std::make_shared<const Joined>(std::move(chunks), size);
}

}  // namespace numcheck
