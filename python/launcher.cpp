// The numcheck command of a wheel. The real program lies in the package, beside its libraries.
// auditwheel would replace a command that needed those with a Python script, so this needs none.

#include <glob.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <climits>
#include <cstdio>
#include <cstring>

namespace {

using Path = std::array<char, PATH_MAX>;

/// Where packages lie, from the folder of commands: in an environment or a prefix, and with
/// pip's --target.
constexpr std::array kPackageFolders = {"../lib*/python3*/*-packages", ".."};

/// This program's folder, escaped for glob.
Path own_folder() {
  Path path = {};
  Path escaped = {};
  if (readlink("/proc/self/exe", path.data(), path.size() / 2 - 1) <= 0) return escaped;
  char* out = escaped.data();
  for (const char* in = path.data(); in < std::strrchr(path.data(), '/'); ++in) {
    if (std::strchr("*?[\\", *in) != nullptr) *out++ = '\\';
    *out++ = *in;
  }
  return escaped;
}

double modified(const char* path) {
  struct stat status = {};
  return stat(path, &status) == 0 ? static_cast<double>(status.st_mtime) : 0;
}

}  // namespace

int main(int /*argc*/, char** argv) {
  const Path folder = own_folder();
  for (const char* packages : kPackageFolders) {
    std::array<char, 2 * sizeof(Path)> pattern = {};
    std::snprintf(pattern.data(), pattern.size(), "%s/%s/numcheck/bin/numcheck", folder.data(),
                  packages);
    glob_t found = {};
    if (glob(pattern.data(), 0, nullptr, &found) != 0) continue;  // NOLINT(concurrency-mt-unsafe)
    // Several Pythons may share a prefix. The last installation also wrote this command.
    const char* newest = found.gl_pathv[0];
    for (std::size_t i = 1; i < found.gl_pathc; ++i) {
      if (modified(found.gl_pathv[i]) > modified(newest)) newest = found.gl_pathv[i];
    }
    execv(newest, argv);
    std::perror(newest);
    return 2;
  }
  std::fputs("numcheck: the package is not beside this command; install it again with pip\n",
             stderr);
  return 2;
}
