#pragma once

// A healthy graph holds infinities: the fill of a mask, or the open end of a Clip. They differ from
// a ruined weight in that no operator computes with them.

#include <cstddef>
#include <cstdint>
#include <string>
#include <unordered_map>
#include <vector>

#include "formats/containers/container.hpp"

namespace numcheck::onnx {

struct Node {
  std::string name, op_type, domain;
  std::vector<std::string> inputs, outputs;
};

/// Follows the values of a graph, with its subgraphs, to the operators that use them.
class MeantInfinities {
 public:
  /// In the graph's order.
  void add_node(const Node& node);
  /// The entry at this place of the listing is the value of this name.
  void add_constant(std::size_t entry, std::string_view value);
  /// The entry is an attribute of this node, and is not its output.
  void add_attribute(std::size_t entry, const Node& node, std::string_view attribute);

  /// Sets Entry::flaws_allowed where it is due.
  void allow(std::vector<Entry>& entries);

 private:
  /// The hash of a name. Values that share one only share their uses.
  using ValueId = std::size_t;
  /// Ordered so that the greatest of a value's uses decides.
  enum class Use : std::uint8_t { none, selects, adds, computes };

  void add_use(ValueId value, Use use);

  std::unordered_map<ValueId, Use> uses_;
  /// An input, and the output that has its values.
  std::vector<std::pair<ValueId, ValueId>> passed_on_;
  std::vector<std::pair<std::size_t, ValueId>> constants_;
  std::vector<std::size_t> bounds_;
};

}  // namespace numcheck::onnx
