#include "formats/containers/hdf5/helper/open_dataset.hpp"

#include <algorithm>
#include <functional>
#include <span>

#include "formats/containers/hdf5/helper/external.hpp"
#include "numcheck/error.hpp"

namespace numcheck::hdf5 {
namespace {

std::vector<hsize_t> to_hsize(const Shape& shape) { return {shape.begin(), shape.end()}; }

[[noreturn]] void throw_corrupt_chunk(const Shape& origin) {
  throw Error("the compressed chunk at {} is corrupt; copy or dump the file again",
              to_string(origin));
}

/// Moves `origin` to the next chunk that meets `box`. False after the last.
bool advance(Shape& origin, const Shape& chunk, const Box& box) {
  for (std::size_t axis = origin.size(); axis-- > 0;) {
    origin[axis] += chunk[axis];
    if (origin[axis] < box.offset[axis] + box.extent[axis]) return true;
    origin[axis] = box.offset[axis] - box.offset[axis] % chunk[axis];
  }
  return false;
}

Handle open_dataset(hid_t file, const std::string& path) {
  Handle dataset(H5Dopen2(file, path.c_str(), H5P_DEFAULT));
  const std::string folder = find_external_files(dataset, Handle(H5Dget_create_plist(dataset)));
  if (folder.empty()) return dataset;
  // The folder can only be set while the dataset is closed.
  dataset = Handle();
  const Handle access(H5Pcreate(H5P_DATASET_ACCESS));
  check(H5Pset_efile_prefix(access, folder.c_str()));
  return Handle(H5Dopen2(file, path.c_str(), access));
}

}  // namespace

OpenDataset::OpenDataset(hid_t file, const std::string& path)
    : dataset_(open_dataset(file, path)),
      shape_(shape_of(Handle(H5Dget_space(dataset_)))),
      fields_(fields_of(Handle(H5Dget_type(dataset_)))) {
  const Handle creation(H5Dget_create_plist(dataset_));
  chunk_ = chunk_shape(creation);
  if (chunk_.empty()) return;
  for (int i = 0; i < check(H5Pget_nfilters(creation)); ++i) {
    std::vector<unsigned> parameters(32);
    std::size_t count = parameters.size();
    const H5Z_filter_t id =
        check(H5Pget_filter2(creation, i, nullptr, &count, parameters.data(), 0, nullptr, nullptr));
    parameters.resize(std::min(count, parameters.size()));
    filters_.push_back({id, std::move(parameters)});
  }
  unsigned options = 0;  // The only option leaves edge chunks unfiltered, without marking them.
  check(H5Pget_chunk_opts(creation, &options));
  decodes_chunks_ =
      options == 0 && !filters_.empty() &&
      std::ranges::all_of(filters_, [](const Filter& f) { return decoder_for(f.id) != nullptr; });
}

void OpenDataset::read(std::size_t field_number, const Box& box, SharedMemory& memory) {
  bool unchanged = field_number < fields_.size() && box.offset.size() == shape_.size();
  for (std::size_t axis = 0; unchanged && axis < shape_.size(); ++axis) {
    unchanged = box.offset[axis] + box.extent[axis] <= shape_[axis];
  }
  if (!unchanged)
    throw Error("it changed while it was being read; scan it again once its writer has finished");
  const Field& field = fields_[field_number];
  std::byte* into =
      memory.reserve(checked_product(element_count(box.extent), H5Tget_size(field.memory_type)));
  if (decodes_chunks_ && field.as_stored) return read_chunks(field, box, into);
  read_with_library(field, box, into);
}

void OpenDataset::read_with_library(const Field& field, const Box& box, std::byte* into) const {
  // Without a fill value, H5Dread leaves the buffer alone where nothing was written.
  std::fill_n(into, element_count(box.extent) * H5Tget_size(field.memory_type), std::byte{0});
  const std::vector<hsize_t> extent = to_hsize(box.extent);
  const Handle in_file(H5Dget_space(dataset_));
  const Handle in_memory(H5Screate_simple(static_cast<int>(extent.size()), extent.data(), nullptr));
  if (!extent.empty()) {
    check(H5Sselect_hyperslab(in_file, H5S_SELECT_SET, to_hsize(box.offset).data(), nullptr,
                              extent.data(), nullptr));
  }
  if (H5Dread(dataset_, field.memory_type, in_memory, in_file, H5P_DEFAULT, into) >= 0) return;
  const std::string failure = last_failure();
  for (const Filter& filter : filters_) {
    if (H5Zfilter_avail(filter.id) > 0) continue;
    const std::string_view name = filter_name(filter.id);
    throw Error(
        "it needs HDF5 filter {}{}, which is not installed; point HDF5_PLUGIN_PATH at its "
        "plugin, or rewrite the file with gzip, lzf, zstd, lz4 or blosc",
        filter.id, name.empty() ? "" : fmt::format(" ({})", name));
  }
  throw Error("libhdf5 cannot read its values ({}); copy or dump the file again", failure);
}

void OpenDataset::read_chunks(const Field& field, const Box& box, std::byte* into) {
  const std::size_t size = H5Tget_size(field.memory_type);
  const Shape chunk_strides = c_strides(chunk_, size);
  const Shape box_strides = c_strides(box.extent, size);
  Shape origin = box.offset;
  for (std::size_t axis = 0; axis < origin.size(); ++axis)
    origin[axis] -= origin[axis] % chunk_[axis];
  Shape in_chunk = origin;
  Shape in_box = origin;
  Shape extent = origin;
  do {
    for (std::size_t axis = 0; axis < origin.size(); ++axis) {
      const std::uint64_t start = std::max(origin[axis], box.offset[axis]);
      in_chunk[axis] = start - origin[axis];
      in_box[axis] = start - box.offset[axis];
      extent[axis] = std::min(chunk_[axis] - in_chunk[axis], box.extent[axis] - in_box[axis]);
    }
    std::byte* target = into + dot(in_box, box_strides);
    const bool lies_whole = extent == chunk_ && chunk_strides == box_strides;
    const std::byte* values = read_chunk(field, origin, lies_whole ? target : nullptr);
    if (values == nullptr) {
      // Never written, so it holds the fill value.
      Box part{box.offset, extent};
      std::ranges::transform(part.offset, in_box, part.offset.begin(), std::plus{});
      std::byte* filled = buffers_[0].reserve(element_count(extent) * size);
      read_with_library(field, part, filled);
      copy_strided(filled, c_strides(extent, size), target, box_strides, extent, size);
    } else if (values != target) {
      copy_strided(values + dot(in_chunk, chunk_strides), chunk_strides, target, box_strides,
                   extent, size);
    }
  } while (advance(origin, chunk_, box));
}

const std::byte* OpenDataset::read_chunk(const Field& field, const Shape& origin,
                                         std::byte* direct) {
  const std::vector<hsize_t> offset = to_hsize(origin);
  hsize_t stored = 0;
  if (H5Dget_chunk_storage_size(dataset_, offset.data(), &stored) < 0 || stored == 0)
    return nullptr;
  const std::size_t bytes = checked_product(element_count(chunk_), H5Tget_size(field.memory_type));
  // A filter may enlarge what it cannot compress.
  const std::size_t room = 2 * bytes + 4096;
  if (stored > 8 * room) throw_corrupt_chunk(origin);

  std::size_t current = 0;
  std::span<std::byte> data(buffers_[current].reserve(stored), stored);
  std::uint32_t unapplied = 0;
#if H5_VERS_MAJOR >= 2
  std::size_t capacity = stored;
  check(H5Dread_chunk2(dataset_, H5P_DEFAULT, offset.data(), &unapplied, data.data(), &capacity));
#else
  check(H5Dread_chunk(dataset_, H5P_DEFAULT, offset.data(), &unapplied, data.data()));
#endif
  for (std::size_t i = filters_.size(); i-- > 0;) {
    if ((unapplied >> i & 1U) != 0) continue;
    current = 1 - current;
    const std::span<std::byte> out = i == 0 && direct != nullptr
                                         ? std::span(direct, bytes)
                                         : std::span(buffers_[current].reserve(room), room);
    data = out.first(decoder_for(filters_[i].id)(data, out, filters_[i].parameters));
  }
  if (data.size() != bytes) throw_corrupt_chunk(origin);
  return data.data();
}

}  // namespace numcheck::hdf5
