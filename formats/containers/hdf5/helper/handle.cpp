#include "formats/containers/hdf5/helper/handle.hpp"

#include <sys/sysmacros.h>
#include <sys/time.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <sstream>

#include "formats/containers/hdf5/helper/downgrade/driver.hpp"
#include "formats/store/file.hpp"
#include "src/base/file_lease.hpp"
#include "src/base/text.hpp"

namespace numcheck::hdf5 {
namespace {

/// The kernel takes 20 ms to list its locks. This looks rather than tries, since even a moment's
/// lock could make a trainer's own open fail.
bool has_write_lock(const struct stat& status) {
  static const std::string locks =
      (std::ostringstream() << std::ifstream("/proc/locks").rdbuf()).str();
  const std::string id =
      fmt::format(" {:02x}:{:02x}:{} ", major(status.st_dev), minor(status.st_dev), status.st_ino);
  for (const std::string_view line : split(locks, '\n')) {
    if (contains(line, id) && contains(line, "WRITE")) return true;
  }
  return false;
}

}  // namespace

std::string last_failure() {
  std::string message;
  H5Ewalk2(
      H5E_DEFAULT, H5E_WALK_UPWARD,
      [](unsigned depth, const H5E_error2_t* error, void* result) -> herr_t {
        if (depth == 0 && error->desc != nullptr) *static_cast<std::string*>(result) = error->desc;
        return 0;
      },
      &message);
  return message;
}

TooNew::TooNew()
    : Error(
          "libhdf5 {}.{} is too old for the form in which HDF5 2 saves this with "
          "libver=\"latest\". Build numcheck in its conda environment, whose libhdf5 is newer, or "
          "save the file without libver",
          H5_VERS_MAJOR, H5_VERS_MINOR) {}

void throw_failure() {
  const std::string failure = last_failure();
  // HDF5 2 has new versions of these three.
  const bool is_newer = failure.starts_with("bad version number for datatype message") ||
                        failure.starts_with("bad version number for layout message") ||
                        failure.starts_with("bad version # of encoded VDS");
  if (H5_VERS_MAJOR < 2 && is_newer) throw TooNew();
  if (failure.starts_with("truncated")) {
    throw Error(Remedy::exclude, "{}. Its writer was probably interrupted; dump it again", failure);
  }
  throw Error(
      "libhdf5 cannot read it ({}). It is corrupt, or its writer did not flush it; copy or "
      "dump it again",
      failure);
}

std::string file_name_of(hid_t object) {
  return get_text([&](char* text, std::size_t size) { return H5Fget_name(object, text, size); });
}

Handle open_file(const std::string& path, std::optional<bool> downgrade) {
  const Handle access(H5Pcreate(H5P_FILE_ACCESS));
  check(H5Pset_file_locking(access, false, true));
  // The property that h5clear uses. On a read-only file it only stops the refusal.
  hbool_t clear = true;
  if (H5Pexist(access, "clear_status_flags") > 0) H5Pset(access, "clear_status_flags", &clear);
  // A writer in SWMR mode puts data beyond the end that the superblock gives.
  const File bytes(path);
  const std::string start = bytes.read(0, std::min<std::size_t>(bytes.status().st_size, 12));
  const bool is_latest = start.size() == 12 && start.starts_with("\x89HDF") && start[8] >= 3;
  const bool swmr = is_latest && (start[11] & 4) != 0;
  if (downgrade.value_or(is_latest) && downgrading_driver() >= 0)
    check(H5Pset_driver(access, downgrading_driver(), nullptr));
  hid_t file = swmr ? H5Fopen(path.c_str(), H5F_ACC_RDONLY | H5F_ACC_SWMR_READ, H5P_DEFAULT) : -1;
  if (file < 0) file = H5Fopen(path.c_str(), H5F_ACC_RDONLY, access);
  if (file < 0 && has_write_lock(bytes.status())) {
    throw Error("a writer has it open and has not flushed it; call flush() there, or wait for it");
  }
  return Handle(file);
}

bool is_downgraded(hid_t object) {
  const Handle access(H5Fget_access_plist(Handle(H5Iget_file_id(object))));
  return check(H5Pget_driver(access)) == downgrading_driver();
}

bool is_open_for_writing(const std::string& path, hid_t file) {
  hsize_t user_block = 0;
  check(H5Pget_userblock(Handle(H5Fget_create_plist(file)), &user_block));
  const File bytes(path);
  // Byte 8 of the superblock is its version, and from version 3 byte 11 has the writer's flags.
  const std::string superblock = bytes.read(user_block, 12);
  return (superblock[8] >= 3 && (superblock[11] & 5) != 0) ||
         (has_writer(path).value_or(true) && has_write_lock(bytes.status()));
}

Shape shape_of(hid_t space) {
  std::array<hsize_t, H5S_MAX_RANK> extents = {};
  const int rank = check(H5Sget_simple_extent_dims(space, extents.data(), nullptr));
  return {extents.begin(), extents.begin() + rank};
}

Shape chunk_shape(hid_t creation) {
  if (H5Pget_layout(creation) != H5D_CHUNKED) return {};
  std::array<hsize_t, H5S_MAX_RANK> extents = {};
  const int rank = check(H5Pget_chunk(creation, H5S_MAX_RANK, extents.data()));
  return {extents.begin(), extents.begin() + rank};
}

void arm_watchdog(int seconds) {
  const itimerval timer = {.it_interval = {}, .it_value = {.tv_sec = seconds, .tv_usec = 0}};
  setitimer(ITIMER_PROF, &timer, nullptr);
}

}  // namespace numcheck::hdf5
