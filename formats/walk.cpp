#include "formats/walk.hpp"

#include <dirent.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <unordered_set>
#include <utility>

#include "formats/file_kinds.hpp"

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

class Walker {
 public:
  explicit Walker(Dump& dump) : dump_(dump) {}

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

 private:
  static constexpr std::string_view kNotAFile =
      "it is a pipe or a device; save its contents to a file first";

  void add_error(const FilePath& path, std::string reason) {
    dump_.run.errors.push_back({.file = path.path, .reason = std::move(reason)});
  }
  void skip(const FilePath& path, std::string reason) {
    dump_.run.skipped.push_back({.file = path.path, .reason = std::move(reason)});
  }
  DumpFile& add_file(FilePath path) {
    return dump_.files.emplace_back(
        DumpFile{.path = std::make_shared<const FilePath>(std::move(path))});
  }
  /// Something that cannot be opened as a file matters only if its name promises tensors.
  void add_unopenable(const FilePath& path, std::string_view error, std::string_view skipped_as) {
    if (suggests_tensors(path.path)) {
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

  void follow(const FilePath& link) {
    struct stat status = {};
    if (stat(link.path.c_str(), &status) != 0) {
      if (errno == EACCES) return add_error(link, explain_errno(errno));
      return add_unopenable(link, "the link leads nowhere; restore its target or remove it",
                            "a link that leads nowhere");
    }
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

  static unsigned char type_of(const dirent& entry, const std::string& path) {
    struct stat status = {};
    if (entry.d_type != DT_UNKNOWN) return entry.d_type;
    return lstat(path.c_str(), &status) == 0 ? IFTODT(status.st_mode) : unsigned{DT_REG};
  }

  void add_folder(const FilePath& top) {
    std::vector<FilePath> pending = {top};
    while (!pending.empty()) {
      const FilePath folder = std::move(pending.back());
      pending.pop_back();
      list_folder(folder, pending);
    }
  }

  void list_folder(const FilePath& folder, std::vector<FilePath>& pending) {
    const std::string real = real_path(folder.path);
    if (!seen_.insert(real).second) return skip(folder, "already read under another name");
    const auto close = [](DIR* open) { closedir(open); };
    const std::unique_ptr<DIR, decltype(close)> stream(opendir(folder.path.c_str()));
    if (!stream) return add_error(folder, explain_errno(errno));
    struct statfs system = {};
    const bool hashed =
        fstatfs(dirfd(stream.get()), &system) == 0 && system.f_type == EXT4_SUPER_MAGIC;
    const FilePath prefix{with_slash(folder.path), with_slash(folder.relative)};
    for (std::uint32_t place = 0;; ++place) {
      errno = 0;
      const dirent* entry = readdir(stream.get());
      if (entry == nullptr) break;
      const std::string name = entry->d_name;
      if (name == "." || name == ".." || name == ".git") continue;
      FilePath path{prefix.path + name, prefix.relative + name};
      switch (type_of(*entry, path.path)) {
        case DT_DIR: pending.push_back(std::move(path)); break;
        case DT_LNK: links_.push_back(std::move(path)); break;
        case DT_REG:
          add_file(std::move(path)).hashed_place = hashed ? std::optional(place) : std::nullopt;
          break;
        default: add_unopenable(path, kNotAFile, "a pipe or a device");
      }
    }
    if (errno != 0) add_error(folder, explain_errno(errno));
  }

  Dump& dump_;
  /// The real paths of the folders that were listed, and of the files that were reached singly.
  std::unordered_set<std::string> seen_;
  std::vector<FilePath> links_;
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

void walk(const std::vector<std::string>& paths, Dump& dump) {
  Walker walker(dump);
  for (const FilePath& path : below_common_parent(paths, dump)) walker.add_named(path);
  walker.follow_links();
  std::ranges::sort(dump.files, {},
                    [](const DumpFile& file) -> const std::string& { return file.path->relative; });
  std::ranges::sort(dump.run.skipped, {}, &Omission::file);
  std::ranges::sort(dump.run.errors, {}, &Omission::file);
}

}  // namespace numcheck
