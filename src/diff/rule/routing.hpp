#pragma once

// Where two scores nearly tie, rounding decides which is chosen. A token then goes to another
// expert, and its rows stay different from there on.

#include <map>

#include "src/diff/paired_runs.hpp"

namespace numcheck {

/// Explains pairs of one batch that would otherwise diverge. It reads their values again, and
/// throws Error if that fails.
class Routing {
 public:
  /// `batch` lists the pairs in the order in which they are judged.
  Routing(const PairedRuns& runs, std::span<const Pair> pairs, std::span<const std::size_t> batch)
      : runs_(runs), pairs_(pairs), batch_(batch) {}

  /// If the indices at that step of the batch differ only where their scores nearly tie: in how
  /// many rows.
  std::optional<std::size_t> tied_rows(std::size_t step);

  /// Whether it lies inside an expert, which holds other tokens once any were routed otherwise.
  bool holds_other_tokens(std::size_t step);

  /// If the pair passes without the tokens that were routed otherwise: how many of those are new.
  std::optional<std::size_t> passes_without_flips(std::size_t step,
                                                  FunctionRef<bool(const Differences&)> passes);

 private:
  struct Tokens {
    /// Those for which the two runs' routers ranked the experts differently.
    RowSet reranked;
    /// Those that are known to have gone another way.
    RowSet flipped;
  };

  Tokens& tokens_of(std::uint64_t count);
  void read_routers(std::size_t end);

  const PairedRuns& runs_;
  std::span<const Pair> pairs_;
  std::span<const std::size_t> batch_;
  std::size_t routers_read_ = 0;
  /// By their number, which differs between an encoder and a decoder.
  std::map<std::uint64_t, Tokens> tokens_;
};

bool is_in_expert(const Tensor& tensor);
/// Whether it may be the result of a whole mixture of experts, which is often just named "mlp".
bool may_route(const Tensor& tensor);

}  // namespace numcheck
