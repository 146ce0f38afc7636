#include "numcheck/run.hpp"

#include <algorithm>
#include <array>

namespace numcheck {
namespace {

constexpr std::array<std::string_view, 7> kRoles = {"weight",      "input",      "output", "",
                                                    "grad_output", "grad_input", "grad"};
constexpr std::array<std::string_view, 6> kOrders = {"manifest", "index",   "container",
                                                     "mtime",    "address", "name"};

template <class Enum, std::size_t Size>
std::optional<Enum> look_up(const std::array<std::string_view, Size>& names,
                            std::string_view text) {
  const auto found = std::ranges::find(names, text);
  if (text.empty() || found == names.end()) return std::nullopt;
  return static_cast<Enum>(found - names.begin());
}

}  // namespace

std::string_view name_of(Role role) { return kRoles[static_cast<std::size_t>(role)]; }
std::optional<Role> parse_role(std::string_view text) { return look_up<Role>(kRoles, text); }

std::string_view name_of(Order order) { return kOrders[static_cast<std::size_t>(order)]; }
std::optional<Order> parse_order(std::string_view text) { return look_up<Order>(kOrders, text); }

bool Run::order_certain() const {
  return order_trusted && std::ranges::none_of(tensors, &Tensor::place_guessed);
}

std::size_t count_files(const std::vector<Tensor>& tensors) {
  std::vector<const FilePath*> files;
  for (const Tensor& tensor : tensors) {
    if (files.empty() || files.back() != tensor.file.get()) files.push_back(tensor.file.get());
  }
  std::ranges::sort(files);
  return files.size() - std::ranges::unique(files).size();
}

std::uint64_t count_bytes(const std::vector<Tensor>& tensors) {
  std::uint64_t bytes = 0;
  for (const Tensor& tensor : tensors) bytes += tensor.bytes();
  return bytes;
}

Omission error_of(const Tensor& tensor) {
  return {tensor.file->path, tensor.name, *tensor.error, tensor.batch};
}

}  // namespace numcheck
