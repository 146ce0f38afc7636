#pragma once

#include <concepts>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include <fmt/format.h>

namespace numcheck {

// The library knows no command line. Where a message would have to name a flag or a command, it
// carries a Topic or a Remedy, and cli/render/text/message.cpp has the words.

/// What a message is about. The comments list its details.
enum class Topic : std::uint8_t {
  text,  ///< The whole sentence.
  nothing_selected,
  nothing_paired,
  all_batches_cut_off,
  no_tensor_named,  ///< What was asked for, and some names that there are.
  several_named,    ///< Which one is shown.
  idle_include,     ///< The glob.
  idle_exclude,     ///< The glob.
  idle_allowance,   ///< The glob.
  idle_replicas,    ///< The glob.
  idle_batch_axis,  ///< The axis.
  idle_traced_batches,
  idle_loss_scale,
  bad_pattern,      ///< What is wrong with it.
  idle_pattern,     ///< The pattern, and a path that it might have matched.
  partial_pattern,  ///< How many tensors it does not match.
  no_such_order,    ///< The evidence that was asked for.
  paired_by_guessed_order,
  replicas_by_statistics,
  masks_left_out,  ///< Their names.
  partial_noise,   ///< How many tensors have no measure.
  unshared_files,
  no_such_mask,              ///< The name.
  padding_left_out,          ///< The mask's name.
  order_slipped,             ///< The tensor that one run has more, and that run.
  result_unpaired,           ///< REF's last result, and its last tensor that has a partner.
  possible_result_unpaired,  ///< A tensor that may be REF's result.
  mostly_unpaired,  ///< The share of REF's values without a partner, and the largest such tensor.
};

/// What the user can do about it, beyond what the sentence itself says.
enum class Remedy : std::uint8_t {
  none,
  exclude,
  fewer_threads,
  use_cpu,
  use_less_gpu_memory,
  build_with_cuda,
  type_raw_file,
  type_if_raw,
  type_raw_files,
  type_fp8,
  check_raw_options,
  tell_apart,
  trust_times,
  join_shards,
  list_keys,
  scan_for_cause,
  scan_again,
};

/// The runs of a comparison.
enum class Side : std::uint8_t { none, ref, other, noise };

/// An error, a note, or why something was skipped.
struct Message {
  Message() = default;
  Message(std::string text, Remedy way_out = Remedy::none) : remedy(way_out) {
    if (!text.empty()) details.push_back(std::move(text));
  }
  Message(const char* text, Remedy way_out = Remedy::none) : Message(std::string(text), way_out) {}
  Message(Topic about, std::vector<std::string> parts = {})
      : topic(about), details(std::move(parts)) {}

  Topic topic = Topic::text;
  Remedy remedy = Remedy::none;
  Side side = Side::none;
  std::vector<std::string> details;
  /// Where it happened, if the dump lies on several hosts.
  std::string host;

  [[nodiscard]] bool empty() const { return topic == Topic::text && details.empty(); }
  [[nodiscard]] Message about(Side run) const {
    Message message = *this;
    message.side = run;
    return message;
  }
  /// With a file or a line in front, as in "line 3: ...".
  [[nodiscard]] Message at(std::string_view place) const {
    Message message = *this;
    if (topic == Topic::text && !empty()) message.details[0].insert(0, fmt::format("{}: ", place));
    return message;
  }

  auto operator<=>(const Message&) const = default;
  void serialize(auto& archive) { archive(topic, remedy, side, details, host); }
};

/// Trouble that the user can act on: the cause, then the remedy. Whoever catches it adds the file.
class Error : public std::runtime_error {
 public:
  // A template, so that a plain string is taken as a format.
  explicit Error(std::same_as<Message> auto message)
      : std::runtime_error(message.details.empty() ? "" : message.details[0]),
        message_(std::move(message)) {}
  template <class... Args>
  explicit Error(fmt::format_string<Args...> format, Args&&... args)
      : Error(Message(fmt::format(format, std::forward<Args>(args)...))) {}
  template <class... Args>
  Error(Remedy remedy, fmt::format_string<Args...> format, Args&&... args)
      : Error(Message(fmt::format(format, std::forward<Args>(args)...), remedy)) {}

  [[nodiscard]] const Message& message() const { return message_; }

 private:
  Message message_;
};

/// What to tell the user about the exception that is being handled.
Message current_failure();

}  // namespace numcheck
