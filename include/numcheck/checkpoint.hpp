#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "numcheck/identity.hpp"

namespace numcheck {

/// What a training run saved at one step: a folder, a file, or files that share a number.
struct Checkpoint {
  /// From the best to the worst.
  enum class State : std::uint8_t { good, unchecked, doubtful, incomplete, abnormal, unreadable };

  std::string path;
  /// The folder that it shares with the other checkpoints of its run.
  std::string series;
  Label step;
  std::vector<std::string> files;
  /// How many tensors it holds, before any filter.
  std::size_t tensors = 0;
  bool has_optimizer = false;
  /// Only the files' times give its place in its series.
  bool order_guessed = false;

  /// Opening a run finds what is missing or cut short. Only a scan can confirm `good`.
  State state = State::good;
  std::string reason;
  /// It is the last good one of its series. Set by a scan.
  bool last_good = false;

  /// Keeps the first reason for the worst state.
  void demote(State to, std::string why) {
    if (to <= state) return;
    state = to;
    reason = std::move(why);
  }
};

std::string_view name_of(Checkpoint::State state);

}  // namespace numcheck
