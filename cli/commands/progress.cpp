#include "cli/commands/progress.hpp"

#include <algorithm>
#include <cstdio>
#include <mutex>

namespace numcheck::cli {

Progress::Progress(const SharedOptions& shared) : compute_(shared.compute()) {
  if (shared.wants_progress()) {
    compute_.progress = [this](std::uint64_t done, std::uint64_t total) { draw(done, total); };
  }
}

Progress::~Progress() {
  if (drawn_) std::fputs("\r\x1B[K", stderr);
}

void Progress::draw(std::uint64_t done, std::uint64_t total) {
  constexpr std::size_t kWidth = 24;
  const std::unique_lock lock(mutex_, std::try_to_lock);
  const Clock::time_point now = Clock::now();
  if (!lock || now < next_ || total == 0) return;
  next_ = now + std::chrono::milliseconds(100);
  drawn_ = true;
  const double share = std::min(1.0, static_cast<double>(done) / static_cast<double>(total));
  const double rate =
      static_cast<double>(done) / std::chrono::duration<double>(now - start_).count();
  const std::string bar(static_cast<std::size_t>(share * kWidth), '#');
  std::fputs(fmt::format("\r[{:<{}}] {:3.0f}% of {}, {}/s\x1B[K", bar, kWidth, 100 * share,
                         human_bytes(total), human_bytes(static_cast<std::uint64_t>(rate)))
                 .c_str(),
             stderr);
}

}  // namespace numcheck::cli
