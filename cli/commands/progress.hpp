#pragma once

#include <chrono>
#include <cstdint>
#include <mutex>

#include "cli/commands/shared_options.hpp"

namespace numcheck::cli {

/// A bar on standard error for work that takes a while. It is erased when this ends.
class Progress {
 public:
  explicit Progress(const SharedOptions& shared);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  /// The settings to work with, which report here.
  [[nodiscard]] const Compute& compute() const { return compute_; }

 private:
  using Clock = std::chrono::steady_clock;

  void draw(std::uint64_t done, std::uint64_t total);

  Compute compute_;
  std::mutex mutex_;
  Clock::time_point start_ = Clock::now();
  Clock::time_point next_ = start_ + std::chrono::milliseconds(200);
  bool drawn_ = false;
};

}  // namespace numcheck::cli
