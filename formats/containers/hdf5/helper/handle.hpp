#pragma once

#include <optional>
#include <string>
#include <utility>

#include <hdf5.h>

#include "numcheck/error.hpp"
#include "numcheck/shape.hpp"

namespace numcheck::hdf5 {

/// The innermost message of libhdf5's last failure.
std::string last_failure();

/// A part of the file is in a newer form than this libhdf5 knows.
class TooNew : public Error {
 public:
  TooNew();
};

/// Throws Error with last_failure().
[[noreturn]] void throw_failure();

template <class Result>
Result check(Result result) {
  if (result < 0) throw_failure();
  return result;
}

/// Owns any HDF5 identifier.
class Handle {
 public:
  Handle() = default;
  /// Throws Error if `id` is a failure.
  explicit Handle(hid_t id) : id_(check(id)) {}
  Handle(Handle&& other) noexcept : id_(std::exchange(other.id_, -1)) {}
  Handle& operator=(Handle&& other) noexcept {
    std::swap(id_, other.id_);
    return *this;
  }
  ~Handle() {
    if (id_ >= 0) H5Idec_ref(id_);
  }

  operator hid_t() const { return id_; }

 private:
  hid_t id_ = -1;
};

/// For libhdf5's calls that return a length when given no buffer.
template <class Get>
std::string get_text(Get get) {
  std::string text(static_cast<std::size_t>(check(get(nullptr, 0))), '\0');
  check(get(text.data(), text.size() + 1));
  return text;
}

std::string file_name_of(hid_t object);

/// Opens a file for reading without locking it, even if a writer has it open or was killed.
/// One in the latest format is downgraded, unless `downgrade` says whether to.
Handle open_file(const std::string& path, std::optional<bool> downgrade = std::nullopt);

/// Whether the file that holds `object` was opened so.
bool is_downgraded(hid_t object);

/// Whether the file is locked by a writer, or is marked as never closed.
bool is_open_for_writing(const std::string& path, hid_t file);

Shape shape_of(hid_t space);
/// Empty unless the dataset with this creation property list is chunked.
Shape chunk_shape(hid_t creation);

/// Ends the process unless this is called again within `seconds` of CPU time: a corrupt file can
/// send libhdf5 round a loop.
void arm_watchdog(int seconds);

}  // namespace numcheck::hdf5
