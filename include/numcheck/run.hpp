#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "numcheck/tensor.hpp"

namespace numcheck {

/// Evidence of execution order, from the best to the worst.
enum class Order : std::uint8_t { manifest, index, container, mtime, address, name };

std::string_view name_of(Order order);
std::optional<Order> parse_order(std::string_view text);

/// Something that was not read: an error if it may hold tensors, otherwise merely skipped.
struct Omission {
  std::string file;
  std::string name;  ///< Empty when the whole file is meant.
  std::string reason;
  Label batch;
};

/// The tensors of one dump in execution order, without their values.
struct Run {
  std::vector<Tensor> tensors;
  Order order = Order::name;
  /// Whether the evidence can be trusted, apart from the doubts that single tensors carry.
  bool order_trusted = false;
  /// Why the order is not trusted, or why some places are guessed.
  std::string order_doubt;
  /// Whether it was given as one file, not as a folder.
  bool names_one_file = false;
  /// Whether filters left anything out.
  bool filtered = false;
  std::vector<Omission> errors;
  std::vector<Omission> skipped;
  std::vector<std::string> notes;
  /// Every file that holds or describes tensors, filtered or not. These must never be written.
  std::vector<std::string> inputs;

  /// Whether every tensor is known to be in its place.
  [[nodiscard]] bool order_certain() const;
};

/// How many different files hold `tensors`.
std::size_t count_files(const std::vector<Tensor>& tensors);
std::uint64_t count_bytes(const std::vector<Tensor>& tensors);

/// The error that a tensor carries, as an entry for Run::errors.
Omission error_of(const Tensor& tensor);

}  // namespace numcheck
