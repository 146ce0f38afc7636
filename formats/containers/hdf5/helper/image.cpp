#include "formats/containers/hdf5/helper/image.hpp"

#include <fcntl.h>
#include <sys/mman.h>

#include <cerrno>
#include <deque>
#include <set>

#include "formats/store/file.hpp"

namespace numcheck::hdf5 {
namespace {

/// libhdf5 takes it for a file in memory, and touches only the pages that it needs.
struct Mapping {
  void* start;
  std::size_t size;
  std::size_t offset;

  void release();
};

std::set<const Mapping*>& live_mappings() {
  static std::set<const Mapping*> live;
  return live;
}

void Mapping::release() {
  if (start != nullptr) munmap(std::exchange(start, nullptr), size);
  live_mappings().erase(this);
}

/// libhdf5 would copy an image at every turn. These lend it the one mapping instead.
H5FD_file_image_callbacks_t lending(Mapping& mapping) {
  H5FD_file_image_callbacks_t callbacks = {};
  callbacks.image_malloc = [](std::size_t, H5FD_file_image_op_t, void* data) -> void* {
    const auto* lent = static_cast<const Mapping*>(data);
    return lent->start != nullptr ? static_cast<char*>(lent->start) + lent->offset : nullptr;
  };
  callbacks.image_memcpy = [](void* to, const void*, std::size_t, H5FD_file_image_op_t, void*) {
    return to;
  };
  callbacks.image_realloc = [](void*, std::size_t, H5FD_file_image_op_t, void*) -> void* {
    return nullptr;
  };
  callbacks.image_free = [](void*, H5FD_file_image_op_t occasion, void* data) -> herr_t {
    if (occasion == H5FD_FILE_IMAGE_OP_FILE_CLOSE) static_cast<Mapping*>(data)->release();
    return 0;
  };
  callbacks.udata_copy = [](void* data) { return data; };
  callbacks.udata_free = [](void*) -> herr_t { return 0; };
  callbacks.udata = &mapping;
  return callbacks;
}

}  // namespace

Handle open_image(const Image& image) {
  if (!image.size) return open_file(image.path);
  const Descriptor file(open(image.path.c_str(), O_RDONLY | O_CLOEXEC));
  if (file.get() < 0) throw Error(explain_errno(errno));
  const std::size_t size = image.offset + *image.size;
  void* start = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.get(), 0);
  if (start == MAP_FAILED) throw Error(explain_errno(errno));
  // Property lists may call back after their file is closed.
  static std::deque<Mapping> mappings;
  Mapping& mapping = mappings.emplace_back(Mapping{start, size, image.offset});
  live_mappings().insert(&mapping);

  const Handle access(H5Pcreate(H5P_FILE_ACCESS));
  check(H5Pset_fapl_core(access, 1 << 16, false));
  H5FD_file_image_callbacks_t callbacks = lending(mapping);
  check(H5Pset_file_image_callbacks(access, &callbacks));
  check(H5Pset_file_image(access, static_cast<char*>(start) + image.offset, *image.size));
  // The name must be one that no file has, and that no open image has.
  const std::string name = fmt::format("{}/{}", image.path, mappings.size());
  return Handle(H5Fopen(name.c_str(), H5F_ACC_RDONLY, access));
}

void release_image_pages() {
  for (const Mapping* mapping : live_mappings())
    madvise(mapping->start, mapping->size, MADV_DONTNEED);
}

}  // namespace numcheck::hdf5
