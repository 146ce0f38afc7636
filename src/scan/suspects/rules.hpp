#pragma once

// The rules that make one tensor a suspect. Each gives the first evidence that it finds.

#include "src/scan/suspects/peers.hpp"

namespace numcheck {

/// A tensor without NaN or Inf.
struct Subject {
  std::size_t position;
  const Tensor& tensor;
  const Statistics& statistics;
  Part part;

  [[nodiscard]] std::uint64_t count() const { return statistics.count.value_or(0); }
  [[nodiscard]] bool is_flat() const { return statistics.min == statistics.max; }

  template <class... Arguments>
  [[nodiscard]] Suspect suspect(Suspect::Kind kind, fmt::format_string<Arguments...> evidence,
                                Arguments&&... arguments) const {
    return {position, kind, fmt::format(evidence, std::forward<Arguments>(arguments)...)};
  }

  /// For one whose values are all the same. `contrast` goes on the sentence.
  [[nodiscard]] Suspect flat_suspect(std::string_view contrast) const {
    if (statistics.max == 0) return suspect(Suspect::Kind::zeros, "all zero, {}", contrast);
    return suspect(Suspect::Kind::collapsed, "every value is {:.3g}, {}", statistics.max, contrast);
  }
};

/// Values that no healthy tensor of its role and type holds.
std::optional<Suspect> judge_by_role(const Run& run, Peers& peers, const Subject& subject);
/// A weight beside its siblings and its earlier values.
std::optional<Suspect> judge_weight(const Run& run, Peers& peers, const Subject& subject);
/// An activation or a gradient beside its input, its siblings and its earlier values.
std::optional<Suspect> judge_result(const Run& run, Peers& peers, const Subject& subject);

}  // namespace numcheck
