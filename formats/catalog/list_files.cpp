#include "formats/catalog/list_files.hpp"

#include <algorithm>
#include <filesystem>
#include <mutex>
#include <set>
#include <utility>

#include "formats/containers/file_kinds.hpp"
#include "formats/containers/raw.hpp"
#include "numcheck/tensor_files.hpp"
#include "src/base/text.hpp"

namespace numcheck {
namespace {

/// Views and shared references let a small file name any amount. HDF5 files and checkpoints'
/// metadata may rightly do so, since their values can lie in other files.
void limit_expansion(DumpFile& file) {
  if (file.container == &kHdf5 || file.path->path.ends_with(".metadata")) return;
  Number left = std::max(0x1p36L, Number{2048} * file.size);
  for (Entry& entry : file.listing.entries) {
    if (!entry.location) continue;
    left -= static_cast<Number>(element_count(entry.shape)) *
            (entry.dtype ? size_of(*entry.dtype) : entry.opaque_size);
    if (left >= 0) continue;
    entry.location = {};
    entry.error =
        "the file's views are above the limit of 64 GiB and 2,048 times its size; save fewer of "
        "them";
  }
}

void probe_and_list(DumpFile& listed) {
  const std::shared_ptr<const File> shared = File::shared(listed.path);
  const File& file = *shared;
  const struct stat status = file.status();
  listed.device = status.st_dev;
  listed.inode = status.st_ino;
  listed.size = static_cast<std::uint64_t>(status.st_size);
  listed.modified_ns =
      std::clamp<std::int64_t>(status.st_mtim.tv_sec, 0, 9'000'000'000) * 1'000'000'000 +
      status.st_mtim.tv_nsec;
  const std::string head = file.read(0, std::min<std::uint64_t>(listed.size, Probe::kHeadSize));
  if (is_apple_metadata(head)) {
    listed.claimed = true;
    return listed.listing.skipped.push_back({"", "macOS metadata"});
  }
  const Probe probe{listed.path, file, listed.all(), head};
  for (const Container* container : containers()) {
    if (container->recognises(probe)) {
      listed.container = container;
      return container->list(probe, listed.listing);
    }
  }
  listed.is_document = is_document(head);
}

/// Whether a file of this name holds one tensor, whose name is then known though it is unreadable.
bool holds_one_tensor(const DumpFile& file) {
  if (file.container != nullptr) return file.container == &kNpy;
  return container_by_extension(file.path->path) == &kNpy || has_raw_extension(file.path->path);
}

void add_unreadable(Dump& dump, const DumpFile& file, Message error, bool has_entries = false) {
  dump.add(file, {.error = std::move(error)}).whole_file = !holds_one_tensor(file) || has_entries;
}

/// Why a file whose name promises tensors was not recognised; empty if its name does not.
Message explain_unrecognised(const DumpFile& file) {
  const std::string& path = file.path->path;
  const Container* promised = container_by_extension(path);
  const std::string_view remedy = remedy_for_unread_kind(path);
  if (promised == nullptr && remedy.empty()) return "";
  if (file.size == 0) {
    return {"it is empty. Its writer was probably interrupted; dump it again", Remedy::exclude};
  }
  if (promised == nullptr) return fmt::format("this kind of file is not read; {}", remedy);
  return {fmt::format("its name says {} but its contents do not{}; dump or copy it again",
                      promised->name,
                      file.is_document ? " (it holds text: a Git LFS pointer, perhaps)" : ""),
          Remedy::exclude};
}

void list_file(DumpFile& file) {
  if (!file.error.empty()) return;
  try {
    probe_and_list(file);
    limit_expansion(file);
  } catch (const std::exception&) {
    file.error = current_failure();
  }
}

std::vector<DumpTensor> take_entries(DumpFile& file, const WhileOpen& while_open) {
  // Opening any other file a second time costs little beside reading its tensors.
  constexpr std::uint64_t kSmallFile = 256 << 10;
  constexpr std::size_t kFewTensors = 32;
  std::vector<Entry> entries = std::exchange(file.listing.entries, {});
  const bool is_small = file.size <= kSmallFile && entries.size() <= kFewTensors;
  std::vector<DumpTensor> tensors;
  tensors.reserve(entries.size());
  for (Entry& entry : entries) {
    DumpTensor& added = tensors.emplace_back(tensor_of(file, std::move(entry)));
    added.position = static_cast<std::uint32_t>(tensors.size() - 1);
    if (while_open && is_small && added.tensor.has_values() && added.tensor.dtype)
      while_open(added.tensor);
  }
  return tensors;
}

/// Lists all the files at once. Their tensors join the dump as they come, since the entries of all
/// would take much more room, and are then put in order.
class Lister {
 public:
  explicit Lister(Dump& dump) : dump_(dump), ranges_(dump.files.size()) {}

  void run(const WhileOpen& while_open) {
    parallel_for(dump_.files.size(), dump_.threads, [&](std::size_t i) {
      DumpFile& file = dump_.files[i];
      list_file(file);
      const auto is_link = [](const Entry& entry) { return !entry.linked_file.empty(); };
      if (std::ranges::none_of(file.listing.entries, is_link))
        add(i, take_entries(file, while_open));
    });
    for (const DumpFile& file : dump_.files) {
      if (file.container == &kHdf5) link_targets_.emplace(file.device, file.inode);
    }
    for (std::size_t i = 0; i < dump_.files.size(); ++i) finish_file(i);
    dump_.rearrange();
  }

 private:
  /// Where a file's tensors are in the dump.
  struct Range {
    std::size_t begin = 0, end = 0;
  };

  void add(std::size_t file, std::vector<DumpTensor> tensors) {
    const std::lock_guard lock(mutex_);
    ranges_[file] = {dump_.tensors.size(), dump_.tensors.size() + tensors.size()};
    std::ranges::move(tensors, std::back_inserter(dump_.tensors));
  }

  void drop_links_to_listed_files(Listing& listing) const {
    std::erase_if(listing.entries, [&](const Entry& entry) {
      struct stat status = {};
      if (entry.linked_file.empty() || stat(entry.linked_file.c_str(), &status) != 0 ||
          !link_targets_.contains({status.st_dev, status.st_ino})) {
        return false;
      }
      listing.skipped.push_back({entry.key, "a link to a file that is read itself"});
      return true;
    });
  }

  void finish_file(std::size_t i) {
    DumpFile& file = dump_.files[i];
    if (!file.listing.entries.empty()) {
      drop_links_to_listed_files(file.listing);
      add(i, take_entries(file, nullptr));
    }
    const auto [begin, end] = ranges_[i];
    for (std::size_t k = begin; k < end; ++k) dump_.tensors[k].destination = placed_++;
    if (!file.error.empty() && !file.claimed) {
      add_unreadable(dump_, file, file.error, end > begin);
      dump_.tensors.back().destination = placed_++;
    }
    Listing listing = std::exchange(file.listing, {});
    if (file.container != nullptr && file.container != &kCheckpointPart && file.error.empty() &&
        begin == end && listing.skipped.empty()) {
      listing.skipped.push_back({"", "it holds no tensors"});
    }
    for (SkippedKey& skipped : listing.skipped) {
      dump_.run.skipped.push_back({file.path->path, skipped.key, std::move(skipped.reason)});
    }
    for (const Message& note : listing.notes) dump_.run.notes.push_back(note.at(file.path->path));
  }

  Dump& dump_;
  std::vector<Range> ranges_;
  std::set<std::pair<std::uint64_t, std::uint64_t>> link_targets_;
  std::uint32_t placed_ = 0;
  std::mutex mutex_;
};

}  // namespace

void list_files(Dump& dump, const WhileOpen& while_open) { Lister(dump).run(while_open); }

bool is_tensor_file(const std::string& path) {
  std::error_code ignored;
  if (!std::filesystem::is_regular_file(path, ignored)) return false;
  DumpFile file{.path = std::make_shared<const FilePath>(FilePath{path})};
  list_file(file);
  return file.container != nullptr || (!file.is_document && suggests_tensors(path));
}

DumpTensor& add_raw(Dump& dump, const DumpFile& file, const RawOptions& raw, bool may_share_file) {
  Listing listing;
  listing.add("", [&](Entry& entry) { describe_raw(file.all(), raw, may_share_file, entry); });
  DumpTensor& item = dump.add(file, std::move(listing.entries.front()));
  item.is_raw = true;
  return item;
}

RawOptions with_name_hints(RawOptions given, const DumpFile& file) {
  NameHints hints = hints_in_name(file.path->path);
  if (hints.explicit_dtype || !given.dtype) given.dtype = hints.dtype;
  if (!hints.shape || !given.dtype) return given;
  // Without a type beside it, the 3x3 of conv_3x3.bin is a shape only if it fits the file.
  auto bytes = static_cast<Number>(size_of(*given.dtype));
  for (const std::uint64_t extent : *hints.shape) bytes *= extent;
  if (hints.dtype || (!given.shape && bytes + given.offset == file.size))
    given.shape = std::move(hints.shape);
  return given;
}

void account_for_other_files(Dump& dump, const RawOptions& raw) {
  for (const DumpFile& file : dump.files) {
    if (file.claimed || file.container != nullptr || !file.error.empty()) continue;
    const std::string& path = file.path->path;
    const NameHints hints = hints_in_name(path);
    const bool typed_by_name = (hints.explicit_dtype && !file.is_document) ||
                               ((hints.dtype || raw.dtype) && path.ends_with(".dat"));
    // A lone file was named by the user, so a given type applies whatever it looks like.
    const bool forced =
        raw.dtype && dump.files.size() == 1 && container_by_extension(path) == nullptr;
    if (Message error = explain_unrecognised(file); !error.empty() && !forced) {
      add_unreadable(dump, file, std::move(error));
    } else if (forced || has_raw_extension(path) || typed_by_name ||
               (raw.dtype && !file.is_document)) {
      add_raw(dump, file, with_name_hints(raw, file), false);
    } else {
      dump.run.skipped.push_back(
          {.file = path,
           .reason = file.is_document ? Message("not a tensor")
                                      : Message("not a known format", Remedy::type_if_raw)});
    }
  }
}

void assign_opaque_types(Dump& dump, const RawOptions& raw) {
  std::uint64_t assumed = 0;
  const DumpTensor* first = nullptr;
  for (DumpTensor& item : dump.tensors) {
    Tensor& tensor = item.tensor;
    if (tensor.dtype || !tensor.has_values()) continue;
    for (const std::optional<DType> type :
         {hints_in_name(item.file->path->path).dtype, raw.dtype}) {
      if (!tensor.dtype && type && size_of(*type) == item.opaque_size) tensor.dtype = type;
    }
    if (tensor.dtype) continue;
    if (item.opaque_size == 2) {
      tensor.dtype = DType::bf16;
      if (assumed++ == 0) first = &item;
    } else {
      item.tensor.fail({"the file does not record which 1-byte type this is", Remedy::type_fp8});
    }
  }
  if (first != nullptr) {
    dump.run.notes.push_back(
        fmt::format("{}{}: opaque 2-byte values, assumed to be bf16", first->tensor.name,
                    assumed > 1 ? fmt::format(" and {} more", assumed - 1) : ""));
  }
}

}  // namespace numcheck
