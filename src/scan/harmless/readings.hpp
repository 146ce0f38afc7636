#pragma once

// Whether a tensor's NaN and Inf all lie where no token is. This takes a second read.

#include <span>

#include "numcheck/scan.hpp"
#include "src/classify/padding.hpp"

namespace numcheck {

/// One way to tell which of a tensor's values no token uses.
struct Reading {
  /// A flag for each of the rows that `layout` numbers.
  std::shared_ptr<const std::vector<bool>> unused;
  TokenLayout layout;
  /// The shape may fit it by chance.
  bool is_doubtful = false;
  /// The last axis counts tokens too, as the keys of attention scores.
  bool has_keys = false;

  [[nodiscard]] bool is_unused(const Shape& position) const;
  [[nodiscard]] std::uint64_t count_unused(const Shape& shape) const;
};

/// A tensor with NaN or Inf, and all the readings that fit it, the likeliest first.
struct Doubted {
  std::size_t tensor = 0;  ///< A position in Run::tensors.
  Harmless kind = Harmless::no;
  std::vector<Reading> readings;
};

/// Whether its counts and first positions leave it possible that some flaw is only in unused rows.
bool could_be_unused(const Tensor& tensor, const Doubted& doubted);

/// For each, the flaws that are only in unused rows. None, if it cannot be read again.
std::vector<FlawSet> find_unused_flaws(const Run& run, std::span<const Doubted> doubted,
                                       const Compute& compute);

/// Where each flaw first occurs in a row that `reading` takes to be used. Absent on a failure.
std::optional<FirstPositions> find_first_used(const Run& run, std::size_t tensor,
                                              const Reading& reading, const Compute& compute);

}  // namespace numcheck
