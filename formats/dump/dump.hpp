#pragma once

// A run while it is being worked out: first its files, then the tensors found in them.

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "formats/containers/container.hpp"
#include "numcheck/run.hpp"

namespace numcheck {

struct DumpFile {
  std::shared_ptr<const FilePath> path;
  std::uint64_t device = 0;
  std::uint64_t inode = 0;
  std::uint64_t size = 0;
  std::int64_t modified_ns = 0;
  /// Its place in its folder's listing, on a file system that lists in an order of its own.
  std::optional<std::uint32_t> listing_position;

  const Container* container = nullptr;  ///< Null if none recognised it.
  bool is_document = false;
  Listing listing;
  Message error;  ///< What is wrong with the file as a whole.

  /// A layout has accounted for it, so it is neither raw nor skipped.
  bool claimed = false;
  /// What stands for its path in names, if not the path less its extension.
  std::optional<std::string> stem;
  bool is_shard = false;

  [[nodiscard]] ByteRange all() const { return {file_bytes(path), 0, size}; }
};

/// What a layout knows about a tensor. Anything else is read from its path and key.
struct Given {
  /// With a layer but no name, Tensor::name holds the ending to put after the layer.
  bool name = false, layer = false, role = false, call = false;
  /// Batch, rank and position are not to be looked for in the path.
  bool labels = false;
};

/// A tensor with the evidence of who it is and when it was made.
struct DumpTensor {
  Tensor tensor;
  const DumpFile* file = nullptr;
  std::string key;
  Given given;
  /// The file that describes it, such as a manifest, and its place there.
  const DumpFile* described_by = nullptr;
  std::optional<std::uint64_t> listed_at;
  /// Its rank's place in a pipeline, whose stages run one after another.
  std::int64_t stage = 0;
  /// The position in its name.
  std::optional<std::int64_t> index;
  /// Its place in its container's listing, with Entry's fields of the same names.
  std::uint32_t position = 0;
  std::uint32_t group = 0;
  std::optional<std::uint64_t> address;
  bool in_written_order = false;
  bool in_list = false;
  std::uint8_t opaque_size = 0;
  bool is_raw = false;
  bool is_skipped = false;
  /// It stands for a container that could not be read, whose tensors are unknown.
  bool whole_file = false;
};

struct Dump {
  int threads = 1;
  /// The folder that relative paths start from: empty, or ending in a slash.
  std::string root;
  std::deque<DumpFile> files;
  std::vector<DumpTensor> found;
  /// Collects the errors, skipped entries and notes.
  Run run;

  /// Adds a tensor that lies in `file`. The reference lasts until the next call.
  DumpTensor& add(const DumpFile& file, Entry entry);
  void add_error(const DumpFile& file, Message message) {
    run.errors.push_back({.file = file.path->path, .reason = std::move(message)});
  }
};

/// An option that does not fit this dump, though it may fit another that it is compared with.
class Inapplicable : public Error {
 public:
  using Error::Error;
};

void fail(DumpTensor& found, Message message);

/// The part of `path` after its last slash, and the part up to and including that slash.
std::string_view base_name(std::string_view path);
std::string_view folder_of(std::string_view path);

}  // namespace numcheck
