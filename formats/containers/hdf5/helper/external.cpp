#include "formats/containers/hdf5/helper/external.hpp"

#include <algorithm>
#include <climits>
#include <filesystem>
#include <vector>

#include "formats/containers/hdf5/helper/handle.hpp"
#include "formats/store/file.hpp"

namespace numcheck::hdf5 {
namespace {

namespace fs = std::filesystem;

struct Segment {
  fs::path file;
  std::uint64_t end;
};

/// Only as far as the values reach, since a segment may be larger than them or unlimited.
std::vector<Segment> segments_in_use(hid_t dataset, hid_t creation) {
  const int count = check(H5Pget_external_count(creation));
  if (count == 0) return {};
  std::uint64_t left = checked_product(element_count(shape_of(Handle(H5Dget_space(dataset)))),
                                       H5Tget_size(Handle(H5Dget_type(dataset))));
  std::vector<Segment> segments;
  for (int i = 0; i < count && left > 0; ++i) {
    std::vector<char> name(PATH_MAX + 1);
    off_t offset = 0;
    hsize_t size = 0;
    check(H5Pget_external(creation, i, PATH_MAX, name.data(), &offset, &size));
    const std::uint64_t used = std::min<std::uint64_t>(size, left);
    segments.push_back({name.data(), checked_sum(static_cast<std::uint64_t>(offset), used)});
    left -= used;
  }
  return segments;
}

}  // namespace

std::string find_external_files(hid_t dataset, hid_t creation) {
  const std::vector<Segment> segments = segments_in_use(dataset, creation);
  if (segments.empty()) return "";
  const fs::path own_folder = fs::path(file_name_of(dataset)).parent_path();
  std::error_code failure;
  const bool beside = std::ranges::all_of(segments, [&](const Segment& segment) {
    return fs::exists(own_folder / segment.file, failure);
  });
  const fs::path folder = beside ? own_folder : fs::path();
  for (const Segment& segment : segments) {
    const std::uint64_t size = fs::file_size(folder / segment.file, failure);
    if (failure) {
      throw Error("its values lie in {}, which is missing or no plain file; put that file {}",
                  segment.file.string(), segment.file.is_absolute() ? "back" : "beside this one");
    }
    if (size < segment.end) throw truncated("its file " + segment.file.string(), segment.end, size);
  }
  return folder;
}

}  // namespace numcheck::hdf5
