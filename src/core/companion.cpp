#include "numcheck/companion.hpp"

#include <unistd.h>

#include <filesystem>

#include "numcheck/error.hpp"

namespace numcheck {

std::string find_companion(std::string_view name) {
  namespace fs = std::filesystem;
  std::error_code ignored;
  const fs::path here = fs::read_symlink("/proc/self/exe", ignored).parent_path();
  const fs::path installed = (here / NUMCHECK_COMPANIONS).lexically_normal();
  for (const fs::path& folder : {here, installed}) {
    if (access((folder / name).c_str(), X_OK) == 0) return folder / name;
  }
  throw Error("it needs the program {}, which is in neither {} nor {}; install numcheck again",
              name, here.string(), installed.string());
}

}  // namespace numcheck
