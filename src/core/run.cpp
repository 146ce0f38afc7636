#include "numcheck/run.hpp"

#include <algorithm>
#include <array>
#include <set>
#include <utility>

#include "numcheck/error.hpp"
#include "src/base/text.hpp"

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

std::string_view name_of(Sharding::Kind kind) {
  constexpr std::array<std::string_view, 4> kKinds = {"", "concat", "sum", "replica"};
  return kKinds[static_cast<std::size_t>(kind)];
}

std::string_view name_of(Checkpoint::State state) {
  constexpr std::array<std::string_view, 6> kStates = {"good",       "unchecked", "doubtful",
                                                       "incomplete", "abnormal",  "unreadable"};
  return kStates[static_cast<std::size_t>(state)];
}

Sharding parse_sharding(std::string_view text) {
  if (text == "sum") return {Sharding::Kind::sum};
  if (text == "replica") return {Sharding::Kind::replica};
  const bool negative = text.starts_with('-');
  const auto axis = parse_natural(text.substr(negative ? 1 : 0));
  if (!axis || *axis >= std::int64_t{kMaxRank})
    throw Error(R"(shard takes an axis, "sum" or "replica")");
  return {Sharding::Kind::concat, static_cast<std::int8_t>(negative ? -*axis : *axis)};
}

Ranks absent_ranks(const Run& run, const std::set<std::int64_t>& present) {
  Ranks absent;
  const std::int64_t last = std::max(run.world_size - 1, present.empty() ? -1 : *present.rbegin());
  for (std::int64_t rank = 0; rank <= last && last < kLargestWorld; ++rank) {
    if (!present.contains(rank)) absent.push_back(rank);
  }
  return absent;
}

std::string as_ranges(const Ranks& ranks) {
  constexpr std::size_t kMostRanges = 8;
  std::string text;
  for (std::size_t i = 0, ranges = 0; i < ranks.size(); ++i) {
    if (++ranges > kMostRanges) return fmt::format("{} and {} more", text, ranks.size() - i);
    const std::size_t first = i;
    while (i + 1 < ranks.size() && ranks[i + 1] - 1 == ranks[i]) ++i;
    text += fmt::format("{}{}", first > 0 ? "," : "", ranks[first]);
    if (i > first) text += fmt::format("-{}", ranks[i]);
  }
  return text;
}

std::string name_ranks(const Ranks& ranks) {
  return (ranks.size() == 1 ? "rank " : "ranks ") + as_ranges(ranks);
}

bool has_many_ranks(const Run& run) {
  Label seen;
  return std::ranges::any_of(run.tensors, [&](const Tensor& tensor) {
    return tensor.rank && std::exchange(seen, tensor.rank).value_or(*tensor.rank) != tensor.rank;
  });
}

bool Run::order_certain() const {
  return order_trusted &&
         std::ranges::none_of(tensors, [](const Tensor& tensor) { return tensor.order_guessed; });
}

const Operation* Run::operation_of(const Tensor& tensor) const {
  if (operations.empty()) return nullptr;
  const auto found = operations.find(tensor.id());
  return found == operations.end() ? nullptr : &found->second;
}

Name Run::parameter_of(const Tensor& tensor) const {
  if (!tensor.in_checkpoint) return {};
  const auto found = parameters.find(tensor.id());
  return found == parameters.end() ? Name() : found->second;
}

std::size_t count_files(const std::vector<Tensor>& tensors) {
  std::vector<const FilePath*> files;
  for (const Tensor& tensor : tensors) {
    if (files.empty() || files.back() != tensor.file.get()) files.push_back(tensor.file.get());
  }
  std::ranges::sort(files);
  return std::unique(files.begin(), files.end()) - files.begin();
}

std::uint64_t count_bytes(const std::vector<Tensor>& tensors) {
  std::uint64_t bytes = 0;
  for (const Tensor& tensor : tensors) bytes += tensor.bytes();
  return bytes;
}

Diagnostic error_of(const Tensor& tensor, const Message& failure) {
  // The file says which run it is.
  return {tensor.file->path, tensor.name, failure.about(Side::none), tensor.batch};
}

Diagnostic error_of(const Tensor& tensor) { return error_of(tensor, *tensor.error); }

}  // namespace numcheck
