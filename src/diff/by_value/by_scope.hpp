#pragma once

#include "src/diff/by_value/templates.hpp"

namespace numcheck::by_value {

/// An exporter puts a module's path before the names of its nodes. Where the likenesses show that,
/// the last node in a module's scope is its output, however much a bug has changed it.
class Scopes {
 public:
  Scopes(const Sides& sides, const std::vector<Link>& likenesses);

  /// Adds a link for each such output that has none, and whose node is like nothing in REF.
  void complete(std::vector<Link>& links, const Banned& banned) const;

 private:
  std::vector<Link> links_;
};

}  // namespace numcheck::by_value
