#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "formats/store/bytes.hpp"
#include "formats/store/file.hpp"
#include "formats/store/zip.hpp"
#include "numcheck/tensor.hpp"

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
  /// As Tensor::flaws_allowed.
  bool flaws_allowed = false;

  /// Its type must be known.
  [[nodiscard]] std::shared_ptr<const Source> source() const {
    return location.store->array_at(location.offset, shape, size_of(*dtype));
  }
};

struct SkippedKey {
  std::string key;
  Message reason;
};

/// The state_dict of a PyTorch optimizer.
struct SavedOptimizer {
  /// What the keys of its state start with, as in "optimizer.state.".
  std::string state_prefix;
  /// The parameters' names by their numbers, if it was given them.
  std::map<std::string, std::string, std::less<>> names;
};

/// What a file says of the training run that saved it.
struct SavedTraining {
  std::vector<SavedOptimizer> optimizers;
  Label global_step;
  /// Why its log says that the run had already gone wrong.
  std::string doubt;
};

/// What a file holds.
struct Listing {
  std::vector<Entry> entries;
  std::vector<SkippedKey> skipped;
  std::vector<Message> notes;
  /// Its values are listed by another file, as a checkpoint's are by its metadata.
  bool is_part = false;
  /// As Run::interleaved_head.
  std::uint64_t interleaved_head = 0;
  /// The keys of text that is wanted besides the tensors, and the text at those that it has.
  std::span<const std::string_view> wanted_texts;
  std::vector<std::pair<std::string_view, Name>> texts;
  SavedTraining training;
  /// The sizes of the other files that hold its values and nothing else, by device and inode.
  std::map<std::pair<std::uint64_t, std::uint64_t>, std::uint64_t> data_files;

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
  mutable std::optional<std::vector<ZipMember>> zip_directory;

  /// Read once, however many containers ask. Throws Error unless it is a whole zip file.
  const std::vector<ZipMember>& zip_members() const {
    if (!zip_directory) zip_directory = read_zip_directory(all);
    return *zip_directory;
  }
};

/// A kind of file. To add one, write NAME.cpp and put NAME in meson.build.
struct Container {
  std::string_view name;
  std::string_view extensions;  ///< Separated by spaces.
  bool (*recognises)(const Probe&);
  /// Throws Error if the file as a whole is bad; entries that were added before that still count.
  void (*list)(const Probe&, Listing&);

  /// The file's name is then the tensor's, even if it cannot be read.
  bool holds_one_tensor = false;
  /// Its tensors' values may lie in other files, so its own size does not bound theirs.
  bool reaches_other_files = false;
  /// A file with one of its extensions may be a plain pickle.
  bool is_pickled = false;
  /// For one that is read through a library: its version, and how to make it let go of its files.
  std::string (*describe_library)() = nullptr;
  void (*close_files)() = nullptr;
};

/// The registry, in the order in which files are tried.
std::span<const Container* const> containers();

}  // namespace numcheck
