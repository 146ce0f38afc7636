#include "src/base/helper_programs.hpp"

#include <unistd.h>

#include <array>
#include <filesystem>
#include <optional>

#include "numcheck/error.hpp"

namespace numcheck {

namespace {

namespace fs = std::filesystem;

std::array<fs::path, 2> helper_folders() {
  std::error_code ignored;
  const fs::path here = fs::read_symlink("/proc/self/exe", ignored).parent_path();
  return {here, (here / NUMCHECK_COMPANIONS).lexically_normal()};
}

std::optional<fs::path> look_for(std::string_view name) {
  for (const fs::path& folder : helper_folders()) {
    if (access((folder / name).c_str(), X_OK) == 0) return folder / name;
  }
  return std::nullopt;
}

}  // namespace

std::string find_helper_program(std::string_view name) {
  if (const auto path = look_for(name)) return *path;
  const auto folders = helper_folders();
  throw Error("it needs the program {}, which is in neither {} nor {}; install numcheck again",
              name, folders[0].string(), folders[1].string());
}

bool has_helper_program(std::string_view name) { return look_for(name).has_value(); }

}  // namespace numcheck
