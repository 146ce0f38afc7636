#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "formats/store/bytes.hpp"
#include "formats/store/file.hpp"
#include "numcheck/tensor.hpp"
#include "src/base/parallel.hpp"

namespace numcheck {

/// A tensor as its container describes it.
struct Entry {
  std::string key;  ///< Empty in a file that is one tensor.
  /// Absent for opaque values, of `opaque_size` bytes each, and for some entries with an error.
  std::optional<DType> dtype;
  std::uint8_t opaque_size = 0;
  Shape shape;
  bool shape_known = true;
  Location location;
  Message error;  ///< Set in place of `location`.

  /// Whether the container lists it in the order of writing, among the entries of its `group`.
  bool in_written_order = false;
  std::uint32_t group = 0;
  /// The last part of its key is a position in a list.
  bool in_list = false;
  /// Its position in an HDF5 file, and the other file that holds it if a link led there.
  std::optional<std::uint64_t> address;
  std::string linked_file;
  Sharding sharding;

  /// Its type must be known.
  [[nodiscard]] std::shared_ptr<const Source> source() const {
    return location.store->array_at(location.offset, shape, size_of(*dtype));
  }
};

struct SkippedKey {
  std::string key;
  Message reason;
};

/// What a file holds.
struct Listing {
  std::vector<Entry> entries;
  std::vector<SkippedKey> skipped;
  std::vector<Message> notes;

  /// Adds the entry that `fill` describes. If that throws, the entry carries the error.
  template <class Fill>
  void add(std::string key, const Fill& fill) {
    Entry entry{.key = std::move(key)};
    try {
      fill(entry);
    } catch (const Error& failure) {
      entry.location = {};
      entry.error = failure.message();
    }
    entries.push_back(std::move(entry));
  }
  void add_error(std::string key, Message error) {
    entries.push_back({.key = std::move(key), .error = std::move(error)});
  }
};

/// An open file, with enough of its start to tell what it is.
struct Probe {
  static constexpr std::size_t kHeadSize = 512;

  std::shared_ptr<const FilePath> path;
  const File& file;
  ByteRange all;
  std::string_view head;
};

/// One row of the registry.
struct Container {
  std::string_view name;
  std::string_view extensions;  ///< Separated by spaces.
  bool (*recognises)(const Probe&);
  /// Throws Error if the file as a whole is bad; entries that were added before that still count.
  void (*list)(const Probe&, Listing&);
};

extern const Container kNpy;
extern const Container kNpz;
extern const Container kHdf5;
extern const Container kSafetensors;
extern const Container kTorch;
extern const Container kPickle;
extern const Container kCheckpointPart;
extern const Container kPaddle;
extern const Container kGguf;
extern const Container kPolygraphy;

}  // namespace numcheck
