#include "src/engine/spool.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <system_error>

#include "numcheck/error.hpp"
#include "src/base/buffer.hpp"
#include "src/base/descriptor.hpp"
#include "src/engine/tiling.hpp"

namespace numcheck {
namespace {

std::string temporary_folder() {
  const char* folder = std::getenv("TMPDIR");
  return folder == nullptr || *folder == '\0' ? "/tmp" : folder;
}

[[noreturn]] void throw_no_room() {
  const int error = errno;
  throw Error(
      "the two layouts differ, and the temporary copy in {} failed: {}; point TMPDIR at a "
      "folder with room",
      temporary_folder(), std::generic_category().message(error));
}

/// Keeps the source's own boxes one after another, each at the start of a page.
class Spool final : public Reader {
 public:
  Spool(const Source& source, const Shape& shape, std::size_t size)
      : size_(size),
        plan_(plan_reading(shape, source.storage(), size_)),
        shape_(shape),
        tile_(plan_.boxes[0].extent) {
    const auto page = static_cast<std::uint64_t>(sysconf(_SC_PAGESIZE));
    slot_ = (element_count(tile_) * size_ + page - 1) / page * page;
    std::string path = temporary_folder() + "/numcheck-XXXXXX";
    file_ = Descriptor(mkstemp(path.data()));
    if (!file_) throw_no_room();
    unlink(path.c_str());
    const std::unique_ptr<Reader> reader = source.open();
    for (std::uint64_t i = 0; i < plan_.boxes.size(); ++i) {
      const Box box = plan_.boxes[i];
      reader->read(box, [&](const std::byte* values) {
        write(values, element_count(box.extent) * size_, i * slot_);
      });
    }
    reader->finish();
  }

  void read(const Box& box, UseBytes use) override {
    const std::size_t rank = shape_.size();
    Box tiles = box;
    Shape grid = shape_;
    for (std::size_t axis = 0; axis < rank; ++axis) {
      grid[axis] = (shape_[axis] - 1) / tile_[axis] + 1;
      tiles.offset[axis] /= tile_[axis];
      tiles.extent[axis] =
          (box.offset[axis] + box.extent[axis] - 1) / tile_[axis] - tiles.offset[axis] + 1;
    }
    const Shape grid_strides = dense_strides(grid, plan_.order);
    std::byte* values = buffer_.reserve(element_count(box.extent) * size_);
    for (std::uint64_t i = 0; i < element_count(tiles.extent); ++i) {
      copy_overlap(dot(tiles.offset, grid_strides) + dot(unravel(i, tiles.extent), grid_strides),
                   box, values);
    }
    use(values);
  }

 private:
  void write(const std::byte* values, std::uint64_t bytes, std::uint64_t offset) const {
    for (std::uint64_t done = 0; done < bytes;) {
      const ssize_t written =
          pwrite(file_.get(), values + done, bytes - done, static_cast<off_t>(offset + done));
      if (written < 0 && errno != EINTR) throw_no_room();
      done += static_cast<std::uint64_t>(std::max<ssize_t>(written, 0));
    }
  }

  void copy_overlap(std::uint64_t number, const Box& box, std::byte* into) const {
    const Box tile = plan_.boxes[number];
    Shape in_tile = box.offset;
    Shape in_box = box.offset;
    Shape extent = box.extent;
    for (std::size_t axis = 0; axis < extent.size(); ++axis) {
      const std::uint64_t start = std::max(tile.offset[axis], box.offset[axis]);
      in_tile[axis] = start - tile.offset[axis];
      in_box[axis] = start - box.offset[axis];
      extent[axis] = std::min(tile.extent[axis] - in_tile[axis], box.extent[axis] - in_box[axis]);
    }
    void* mapped = mmap(nullptr, slot_, PROT_READ, MAP_SHARED, file_.get(),
                        static_cast<off_t>(number * slot_));
    if (mapped == MAP_FAILED) throw_no_room();
    const Shape from = dense_strides(tile.extent, plan_.order, size_);
    const Shape to = dense_strides(box.extent, plan_.order, size_);
    copy_strided(static_cast<std::byte*>(mapped) + dot(in_tile, from), from, into + dot(in_box, to),
                 to, extent, size_);
    munmap(mapped, slot_);
  }

  std::size_t size_;
  ReadPlan plan_;
  Shape shape_;
  Shape tile_;
  std::uint64_t slot_ = 0;
  Descriptor file_;
  Buffer buffer_;
};

}  // namespace

std::unique_ptr<Reader> spool(const Source& source, const Shape& shape, std::size_t size) {
  return std::make_unique<Spool>(source, shape, size);
}

}  // namespace numcheck
