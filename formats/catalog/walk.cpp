#include "formats/catalog/walk.hpp"

#include <dirent.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <unordered_set>
#include <utility>

#include "formats/catalog/store_parts.hpp"
#include "formats/containers/zarr/names.hpp"
#include "formats/names/labels.hpp"
#include "src/base/parallel_algorithms.hpp"
#include "src/base/text.hpp"

namespace numcheck {
namespace {

namespace fs = std::filesystem;

std::string real_path(const std::string& path) {
  std::error_code ignored;
  return fs::weakly_canonical(path, ignored).string();
}

std::string with_slash(std::string folder) {
  if (!folder.empty() && !folder.ends_with('/')) folder += '/';
  return folder;
}

/// As the folder of a rank or a batch is named.
bool names_batch_or_rank(std::string_view name) {
  const LabelledPath labels = take_labels(name, "");
  return (labels.batch || labels.rank) && name.find('.') == std::string_view::npos;
}

bool is_blob(std::string_view path) {
  const std::string_view folder = folder_of(path);
  return folder == "blobs/" || folder.ends_with("/blobs/");
}

struct Folder {
  struct Member {
    FilePath path;
    unsigned char type;
    std::optional<std::uint32_t> listing_position;
  };
  FilePath path;
  std::string real;
  std::vector<Member> members;
  int error = 0;
};

unsigned char type_of(const dirent& entry, const std::string& path) {
  struct stat status = {};
  if (entry.d_type != DT_UNKNOWN) return entry.d_type;
  return lstat(path.c_str(), &status) == 0 ? IFTODT(status.st_mode) : unsigned{DT_REG};
}

Folder read_folder(const FilePath& path) {
  Folder folder{path, real_path(path.path)};
  const auto close = [](DIR* open) { closedir(open); };
  const std::unique_ptr<DIR, decltype(close)> stream(opendir(path.path.c_str()));
  if (!stream) {
    folder.error = errno;
    return folder;
  }
  struct statfs system = {};
  const bool hashed =
      fstatfs(dirfd(stream.get()), &system) == 0 && system.f_type == EXT4_SUPER_MAGIC;
  const FilePath prefix{with_slash(path.path), with_slash(path.relative)};
  for (std::uint32_t place = 0;; ++place) {
    errno = 0;
    const dirent* entry = readdir(stream.get());
    if (entry == nullptr) break;
    const std::string name = entry->d_name;
    if (name == "." || name == ".." || name == ".git") continue;
    FilePath member{prefix.path + name, prefix.relative + name};
    const unsigned char type = type_of(*entry, member.path);
    folder.members.push_back(
        {std::move(member), type, hashed ? std::optional(place) : std::nullopt});
  }
  folder.error = errno;
  return folder;
}

class Walker {
 public:
  Walker(Dump& dump, MayHoldTensors may_hold_tensors)
      : dump_(dump), may_hold_tensors_(may_hold_tensors) {}

  /// A path that the user named, which must be there and is read whatever it is called.
  void add_named(const FilePath& path) {
    struct stat status = {};
    if (stat(path.path.c_str(), &status) != 0) return add_error(path, explain_errno(errno));
    if (S_ISDIR(status.st_mode)) return add_folder(path);
    if (!S_ISREG(status.st_mode)) return add_error(path, std::string(kNotAFile));
    add_once(path);
  }

  /// Links come last, so that what can be reached without one keeps its own name.
  void follow_links() {
    while (!links_.empty()) {
      std::vector<FilePath> links = std::exchange(links_, {});
      std::ranges::sort(links, {}, &FilePath::relative);
      for (const FilePath& link : links) follow(link);
    }
  }

  void list_files_by_name() {
    parallel_stable_sort(files_, dump_.threads, [](const Seen& a, const Seen& b) {
      return a.path->relative < b.path->relative;
    });
    for (Seen& file : files_) {
      if (!replaced_blobs_.empty() && is_blob(file.path->path) &&
          replaced_blobs_.contains(real_path(file.path->path))) {
        skip(*file.path, "already read under another name");
        dump_.run.inputs.push_back(file.path->path);
        continue;
      }
      dump_.files.push_back({.path = std::move(file.path),
                             .listing_position = file.listing_position,
                             .error = std::string(file.error)});
    }
  }

 private:
  struct Seen {
    std::shared_ptr<const FilePath> path;
    std::optional<std::uint32_t> listing_position;
    std::string_view error;  ///< A literal.
  };

  static constexpr std::string_view kNotAFile =
      "it is a pipe or a device; save its contents to a file first";

  static constexpr std::string_view kDangling =
      "the link leads nowhere; restore its target or remove it";

  void add_error(const FilePath& path, Message reason) {
    dump_.run.errors.push_back({.file = path.path, .reason = std::move(reason)});
  }
  void skip(const FilePath& path, std::string reason) {
    dump_.run.skipped.push_back({.file = path.path, .reason = std::move(reason)});
  }
  Seen& add_file(FilePath path) {
    return files_.emplace_back(Seen{std::make_shared<const FilePath>(std::move(path))});
  }
  /// Something that cannot be opened as a file matters only if its name is promising.
  void add_unopenable(const FilePath& path, std::string_view error, std::string_view skipped_as) {
    if (may_hold_tensors_(path.path) || is_zarr_document(path.path) ||
        is_ocdbt_manifest(path.path)) {
      add_file(path).error = error;
    } else {
      skip(path, std::string(skipped_as));
    }
  }

  void add_once(const FilePath& path) {
    const fs::path real = real_path(path.path);
    if (seen_.contains(real.parent_path()) || !seen_.insert(real).second) {
      return skip(path, "already read under another name");
    }
    add_file(path);
  }

  /// A Hugging Face cache names its files by hashes, and only a snapshot's links say what they are.
  bool replaces_blob(const FilePath& link) {
    if (!link.relative.starts_with("snapshots/") && !contains(link.relative, "/snapshots/"))
      return false;
    std::string real = real_path(link.path);
    if (!is_blob(real)) return false;
    replaced_blobs_.insert(std::move(real));
    return true;
  }

  void follow(const FilePath& link) {
    struct stat status = {};
    if (stat(link.path.c_str(), &status) != 0) {
      if (errno == EACCES) return add_error(link, explain_errno(errno));
      if (names_batch_or_rank(base_name(link.path))) return add_error(link, std::string(kDangling));
      return add_unopenable(link, kDangling, "a link that leads nowhere");
    }
    if (S_ISREG(status.st_mode) && replaces_blob(link)) return void(add_file(link));
    // Arrays of one shape have equal metadata, which a cache may store once.
    if (S_ISREG(status.st_mode) && is_zarr_document(link.path)) return void(add_file(link));
    if (S_ISREG(status.st_mode)) return add_once(link);
    if (!S_ISDIR(status.st_mode)) return add_unopenable(link, kNotAFile, "a pipe or a device");
    if (dump_real_root().starts_with(with_slash(real_path(link.path)))) {
      return skip(link, "a link back to a folder that holds the dump");
    }
    add_folder(link);
  }

  [[nodiscard]] std::string dump_real_root() const {
    return with_slash(real_path(dump_.root.empty() ? "." : dump_.root));
  }

  /// Level by level, since on a network each folder takes a round trip.
  void add_folder(const FilePath& top) {
    for (std::vector<FilePath> level = {top}; !level.empty();) {
      std::vector<Folder> folders(level.size());
      parallel_for(level.size(), dump_.threads,
                   [&](std::size_t i) { folders[i] = read_folder(level[i]); });
      level.clear();
      for (Folder& folder : folders) add_contents(folder, level);
    }
  }

  void add_contents(Folder& folder, std::vector<FilePath>& pending) {
    if (!seen_.insert(folder.real).second)
      return skip(folder.path, "already read under another name");
    if (folder.error != 0) add_error(folder.path, explain_errno(folder.error));
    for (Folder::Member& member : folder.members) {
      switch (member.type) {
        case DT_DIR: pending.push_back(std::move(member.path)); break;
        case DT_LNK: links_.push_back(std::move(member.path)); break;
        case DT_REG:
          add_file(std::move(member.path)).listing_position = member.listing_position;
          break;
        default: add_unopenable(member.path, kNotAFile, "a pipe or a device");
      }
    }
  }

  Dump& dump_;
  MayHoldTensors may_hold_tensors_;
  /// The real paths of the folders that were listed, and of the files that were reached singly.
  std::unordered_set<std::string> seen_;
  std::unordered_set<std::string> replaced_blobs_;
  std::vector<FilePath> links_;
  std::vector<Seen> files_;
};

fs::path tidy_absolute(const std::string& path) {
  std::error_code ignored;
  const fs::path tidy = fs::absolute(path, ignored).lexically_normal();
  return tidy.has_filename() ? tidy : tidy.parent_path();
}

/// The paths as parts of their common parent, which becomes the dump's root.
std::vector<FilePath> below_common_parent(const std::vector<std::string>& paths, Dump& dump) {
  std::vector<fs::path> absolute;
  absolute.reserve(paths.size());
  for (const std::string& path : paths) absolute.push_back(tidy_absolute(path));
  std::error_code ignored;
  const bool is_folder = fs::is_directory(paths.front(), ignored);
  fs::path parent = is_folder ? absolute.front() : absolute.front().parent_path();
  for (const fs::path& path : absolute) {
    while (!with_slash(path).starts_with(with_slash(parent))) parent = parent.parent_path();
  }
  if (paths.size() == 1) {
    dump.root = is_folder ? with_slash(paths.front()) : std::string(folder_of(paths.front()));
  } else {
    const bool relative = fs::path(paths.front()).is_relative();
    dump.root = with_slash(relative ? parent.lexically_relative(tidy_absolute(".")) : parent);
  }
  std::vector<FilePath> parts;
  for (std::size_t i = 0; i < paths.size(); ++i) {
    const fs::path relative = absolute[i].lexically_relative(parent);
    parts.push_back({paths[i], relative == "." ? "" : relative.string()});
  }
  // A folder then comes before anything in it, which is thus seen to have been read.
  std::ranges::sort(parts, {}, &FilePath::relative);
  return parts;
}

}  // namespace

void walk(const std::vector<std::string>& paths, Dump& dump, MayHoldTensors may_hold_tensors) {
  Walker walker(dump, may_hold_tensors);
  for (const FilePath& path : below_common_parent(paths, dump)) walker.add_named(path);
  walker.follow_links();
  walker.list_files_by_name();
  set_aside_store_parts(dump, paths);
  std::ranges::sort(dump.run.skipped, {}, &Diagnostic::file);
  std::ranges::sort(dump.run.errors, {}, &Diagnostic::file);
}

}  // namespace numcheck
