#pragma once

// A model repeats its blocks, and a port names them by one scheme. The likenesses vote for such
// schemes, and those then pair the tensors that a bug has made unlike.

#include <set>

#include "src/diff/by_value/sides.hpp"

namespace numcheck::by_value {

/// Items of REF and NEW that are known to be no pair.
using Banned = std::set<std::pair<std::uint32_t, std::uint32_t>>;

class Templates {
 public:
  /// Groups are numbered from `first_group`.
  Templates(const Sides& sides, const std::vector<Link>& likenesses, std::uint32_t first_group);

  /// Gives each item of REF the partner that the best template names. A link has a form only if it
  /// is one of the likenesses.
  [[nodiscard]] std::vector<Link> apply(const Banned& banned) const;

 private:
  struct Applied {
    /// The form of a likeness that voted for it.
    const Form* form;
    std::vector<Link> links;
  };

  /// The best first.
  std::vector<Applied> ranked_;
  std::size_t ref_items_;
};

}  // namespace numcheck::by_value
