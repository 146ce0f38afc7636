#include "cli/render/output.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <system_error>

#include "src/base/paths.hpp"
#include "src/base/text.hpp"

namespace numcheck::cli {
namespace {

/// C0 and C1 controls, line separators, the marks that reorder text, and the two that XML forbids.
bool is_control(char32_t code) {
  const auto is_in = [&](char32_t first, char32_t last) { return code >= first && code <= last; };
  return code < 0x20 || is_in(0x7F, 0x9F) || is_in(0x2028, 0x202E) || is_in(0x2066, 0x2069) ||
         is_in(0xFFFE, 0xFFFF);
}

}  // namespace

Output::Output(const std::string& path) {
  if (path.empty() || path == "-" || path == "/dev/stdout") return;
  path_ = path;
  struct stat existing = {};
  const bool exists = stat(path.c_str(), &existing) == 0;
  // What such a descriptor leads to is the shell's, and may be a log that it appends to.
  const bool is_descriptor =
      path == "/dev/stderr" || path.starts_with("/dev/fd/") || path.starts_with("/proc/self/fd/");
  if (is_descriptor || (exists && !S_ISREG(existing.st_mode))) {
    descriptor_ = open(path.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC);
  } else {
    // Through a link, its target is what gets replaced.
    std::error_code ignored;
    if (exists) path_ = std::filesystem::weakly_canonical(path, ignored);
    const std::string temporary = fmt::format("{}.numcheck-{}.tmp", folder_of(path_), getpid());
    descriptor_ = open(temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (descriptor_ >= 0) temporary_ = temporary;
    if (descriptor_ >= 0 && exists) fchmod(descriptor_, existing.st_mode & 0777);
  }
  if (descriptor_ < 0) throw_failure();
}

Output::~Output() {
  if (!path_.empty() && descriptor_ >= 0) close(descriptor_);
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

void Output::write(std::string_view text) {
  constexpr std::size_t kWorthWriting = 256 << 10;
  buffer_ += text;
  if (buffer_.size() >= kWorthWriting) flush();
}

void Output::flush() {
  for (std::string_view rest = buffer_; !rest.empty() && !pipe_closed_;) {
    const ssize_t written = ::write(descriptor_, rest.data(), rest.size());
    if (written >= 0) {
      rest.remove_prefix(static_cast<std::size_t>(written));
    } else if (errno == EPIPE) {
      pipe_closed_ = true;
    } else if (errno == EAGAIN) {
      pollfd writable{descriptor_, POLLOUT, 0};
      poll(&writable, 1, -1);
    } else if (errno != EINTR) {
      throw_failure();
    }
  }
  buffer_.clear();
}

void Output::commit() {
  flush();
  if (temporary_.empty()) return;
  if (close(std::exchange(descriptor_, -1)) != 0 ||
      rename(temporary_.c_str(), path_.c_str()) != 0) {
    throw_failure();
  }
  temporary_.clear();
}

bool Output::is_terminal() const { return isatty(descriptor_) != 0; }

void Output::throw_failure() const {
  const int error = errno;
  throw WriteError("{}: cannot write the report: {}; {}", path_.empty() ? "standard output" : path_,
                   std::generic_category().message(error),
                   error == ENOSPC || error == EDQUOT ? "free some space" : "choose another place");
}

bool is_among(const std::string& path, const std::vector<std::string>& files) {
  struct stat target = {};
  if (stat(path.c_str(), &target) != 0) return false;
  return std::ranges::any_of(files, [&](const std::string& file) {
    struct stat status = {};
    return stat(file.c_str(), &status) == 0 && status.st_dev == target.st_dev &&
           status.st_ino == target.st_ino;
  });
}

void print_error(std::string_view message) {
  std::fputs(fmt::format("numcheck: {}\n", escape_controls(message)).c_str(), stderr);
}

std::string escape_controls(std::string_view text) {
  std::string safe;
  while (!text.empty()) {
    const std::size_t size = utf8_character_size(text);
    const std::string_view character = text.substr(0, std::max<std::size_t>(size, 1));
    // A GitHub runner takes "##[" for a command anywhere in a line.
    if (size > 0 && !is_control(first_character(character)) &&
        !(character == "[" && safe.ends_with("##"))) {
      safe += character;
    } else {
      for (const char c : character)
        safe += fmt::format("\\x{:02x}", static_cast<unsigned char>(c));
    }
    text.remove_prefix(character.size());
  }
  return safe;
}

}  // namespace numcheck::cli
